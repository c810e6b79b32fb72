"""Benchmarks of msops beside its peers."""
