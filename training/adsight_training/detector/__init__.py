"""Trains YOLOv8."""
