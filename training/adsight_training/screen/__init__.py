"""Trains what screens ads: the reader in int8, the judge of lines, and the defects."""
