"""Resizing: the Primitives and functions over the one operator of `infer.resize`."""
