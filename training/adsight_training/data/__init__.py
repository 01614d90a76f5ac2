"""Labelled images: reading them, varying them and caching what networks say of them."""
