"""Fits a score to a user's own outcomes. Nothing here imports torch."""
