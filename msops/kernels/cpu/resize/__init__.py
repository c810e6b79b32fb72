"""Resizing in C++."""
