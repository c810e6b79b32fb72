"""msops operators inside real MindSpore, on the CPU, in graph and pynative modes."""

from msops.bridges.mindspore.operator import wrap

__all__ = ["wrap"]
