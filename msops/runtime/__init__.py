"""Prepared kernels, and the three ways to them: pynative calls, graphs and `prepare`."""
