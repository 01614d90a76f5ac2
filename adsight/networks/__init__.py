"""The PyTorch modules. Training, export and the PyTorch runtime import them; the others run their ONNX graphs."""

import os

# Ultralytics reads these on import. Left alone, it installs packages, probes the network, sends
# analytics and limits PyTorch to one thread.
os.environ.update(YOLO_AUTOINSTALL="false", YOLO_OFFLINE="true", YOLO_VERBOSE="false")

import torch  # noqa: F401
