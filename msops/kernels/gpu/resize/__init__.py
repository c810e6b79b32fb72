"""Resizing in CUDA."""
