"""Gradients of the native normalizations, and the definitions of the composite ones."""
