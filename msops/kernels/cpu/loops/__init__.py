"""Loops over axes that several families share."""
