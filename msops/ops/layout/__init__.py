"""Operators that rearrange or join tensors."""
