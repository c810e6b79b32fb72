"""Makes msops's kernels obey `torch.set_num_threads`."""

from __future__ import annotations

import torch

from msops.kernels.cpu import cores


class TorchThreads:
    """In this block, this thread's launches use at most `torch.get_num_threads()` threads."""

    __slots__ = ("_token",)

    def __enter__(self) -> None:
        self._token = cores.select_threads(torch.get_num_threads())

    def __exit__(self, *error: object) -> None:
        cores.selected.reset(self._token)
