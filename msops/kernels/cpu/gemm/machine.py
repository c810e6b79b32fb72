"""The processor as the matrix-product microkernel sees it, for the plans that are built on that."""

from __future__ import annotations

from typing import NamedTuple

from msops.common.dtype import HALVES, DType, accumulator, bfloat16
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.cpu.toolchain import get_toolchain


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


class Machine(NamedTuple):
    """The processor, as one dtype sees it. Sizes in plans count accumulator elements."""

    lanes: int
    registers: int
    itemsize: int  # Of the accumulator.
    converts: bool = False  # The dtype is a half type, which only staging and emitting handle.
    pairs: bool = False  # One instruction adds two products of this dtype to each sum.

    @staticmethod
    def of(kernel: CpuKernel, dtype: DType) -> Machine:
        itemsize = accumulator(dtype).itemsize
        pairs = dtype is bfloat16 and "__AVX512BF16__" in get_toolchain().macros
        return Machine(
            kernel.lanes(dtype), kernel.vector_registers, itemsize, dtype in HALVES, pairs
        )

    @property
    def defines(self) -> dict[str, int]:
        """What product.h is compiled with."""
        return {"SUM_REGISTERS": self.sums, "PANEL_VECTORS": self.panel // self.lanes}

    @property
    def sums(self) -> int:
        """The registers that hold sums."""
        return self.registers * 3 // 4

    @property
    def panel(self) -> int:
        """The columns of the widest register tile."""
        return self.registers // 8 * self.lanes

    @property
    def line(self) -> int:
        return 64 // self.itemsize

    def kilobytes(self, count: int) -> int:
        return count * 1024 // self.itemsize

    def lines(self, size: int) -> int:
        return round_up(size, self.line)

    def odd_lines(self, size: int) -> int:
        """A pitch that spreads its rows over all sets of a cache."""
        return (ceil_div(size, self.line) | 1) * self.line

    def table(self, entries: int) -> int:
        """The room for so many 64-bit offsets."""
        return self.lines(entries * 8 // self.itemsize)
