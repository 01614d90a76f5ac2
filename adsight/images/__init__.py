"""Where images come from, how they are decoded, and their geometry."""
