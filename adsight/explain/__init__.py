"""The `explain` step: the order of gaze, the A³ rules and advice. It needs numpy and Pillow only."""
