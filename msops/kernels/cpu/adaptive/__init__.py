"""Adaptive max pooling in C++."""
