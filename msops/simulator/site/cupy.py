"""Importing this as `cupy` gives the simulated package."""

from msops.simulator.cupy import take_over

if __name__ == "cupy":
    take_over(__name__)
