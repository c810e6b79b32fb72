"""C++ kernels, compiled on first use for this machine."""
