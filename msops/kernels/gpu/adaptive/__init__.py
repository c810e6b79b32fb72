"""Adaptive max pooling in CUDA."""
