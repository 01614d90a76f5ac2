"""The frozen image encoder: its cached features, and making `compact`'s small copy of it."""
