"""Trains the scores, attributes and rules."""
