"""Dtypes, tensors, errors, validation and settings: what every other folder builds on."""
