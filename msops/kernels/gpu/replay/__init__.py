"""A graph's replay on a GPU."""
