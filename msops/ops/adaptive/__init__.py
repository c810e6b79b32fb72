"""Adaptive pooling: the Primitives and functions."""
