"""Elementwise operators: their records, and their front ends."""
