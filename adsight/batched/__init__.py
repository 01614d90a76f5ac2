"""The PyTorch runtimes, which run many ads at once and are made for a GPU. Only they import this package."""
