"""Importing this as `cupyx` gives the simulated package."""

from msops.simulator.cupy import take_over

if __name__ == "cupyx":
    take_over(__name__)
