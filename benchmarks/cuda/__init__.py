"""What is measured of the CUDA kernels besides the layers' times."""
