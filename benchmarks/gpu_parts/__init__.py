"""The parts of `benchmarks/gpu.py`. Each imports only what it needs, since a GPU machine may have little."""
