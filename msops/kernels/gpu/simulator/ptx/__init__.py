"""Translates inline PTX to C++ that calls include/ptx.h.

`statements` finds each asm statement and binds its operands, `syntax` reads its instructions, and
the other modules write the C++ for one family of them each.
"""

from msops.kernels.gpu.simulator.ptx.statements import INSTRUCTIONS, translate

__all__ = ["INSTRUCTIONS", "translate"]
