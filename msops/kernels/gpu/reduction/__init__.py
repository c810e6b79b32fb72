"""Reductions, and the teams of threads that share one output."""
