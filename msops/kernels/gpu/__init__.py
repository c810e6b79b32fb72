"""CUDA kernels, run through CuPy or in the host simulator."""
