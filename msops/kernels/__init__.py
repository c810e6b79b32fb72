"""Kernels, their registry and the back ends that run them."""
