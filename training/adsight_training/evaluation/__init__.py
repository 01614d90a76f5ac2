"""Measures a bundle as it is served: through the decoder and the graphs, with only the listed elements."""
