"""Reads the text of an ad."""
