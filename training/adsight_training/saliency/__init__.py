"""Trains the U-Net."""
