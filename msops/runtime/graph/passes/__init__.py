"""Rewrites that keep a graph's results and make it cheaper to replay."""
