"""Measures the thresholds and targets that explanations need."""
