"""Counts how well a simulated launch would use a GPU's memory and lanes."""
