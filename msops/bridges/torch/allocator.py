"""Gives CuPy its memory from PyTorch, whose CUDA graphs and `record_stream` know only their own."""

from __future__ import annotations

from typing import Any

import torch

from msops.common.spec import Array


class TorchAllocator:
    """For `cupy.cuda.using_allocator`, during one launch."""

    def __init__(self, cupy: Any, device: torch.device) -> None:
        self._cuda, self._device = cupy.cuda, device
        self._blocks: dict[int, torch.Tensor] = {}

    def __call__(self, size: int) -> Any:
        block = torch.empty(size, dtype=torch.uint8, device=self._device)
        self._blocks[block.data_ptr()] = block
        memory = self._cuda.UnownedMemory(block.data_ptr(), size, block, self._device.index)
        return self._cuda.MemoryPointer(memory, 0)

    def tensor_of(self, array: Array, dtype: torch.dtype) -> torch.Tensor:
        """A tensor that owns the memory of an array that was allocated here."""
        if not array.size:
            return torch.empty(array.shape, dtype=dtype, device=self._device)
        start = array.data.mem.ptr
        return torch.empty(0, dtype=dtype, device=self._device).set_(
            self._blocks[start].untyped_storage(),
            (array.data.ptr - start) // array.itemsize,
            array.shape,
            [stride // array.itemsize for stride in array.strides],
        )
