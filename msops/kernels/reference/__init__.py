"""NumPy kernels: the readable definition of each operator, and the fallback."""
