"""ONNX graphs, int8 calibration and parity checks: the `adsight-export` command."""

CALIBRATION_FOLDER = "calibration"
"""In a training run: the ads that set a bundle's int8 ranges."""
