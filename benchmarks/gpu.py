"""Times the benchmark's layers on a GPU, beside PyTorch: python -m benchmarks.gpu

A time is the device's, between two CUDA events, for a run of calls through the public functions.
The calls wait behind other work, so Python's own time is not in it; that has a column of its own.
Each call has its own inputs and outputs, together larger than the cache.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import json
import math
import re
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import msops as ms
from benchmarks.cpu.cases import LAYOUTS, LISTS, PASSES, Layer, load_layers, normal
from msops.kernels.gpu.driver import why_no_gpu

# Of the greatest result. cuDNN's Winograd kernels and PyTorch's half-type atomics lose digits.
TOLERANCE = {"float32": 2e-4, "float16": 4e-3, "bfloat16": 3e-2}

_ROUNDS = 3
_MOST_CALLS = 32

Call = Callable[[], list[Any]]  # Returns the output, then any gradients.


class Time(NamedTuple):
    """The seconds of one call, on the device and in Python."""

    device: float
    host: float


class Row(NamedTuple):
    """`share` is of the memory bandwidth; `copy_share` is what a copy of as many bytes reaches."""

    name: str
    family: str
    layout: str
    phase: str
    ours: Time
    peer: Time
    share: float
    copy_share: float

    @property
    def ratio(self) -> float:
        return self.peer.device / self.ours.device


class Gpu:
    """The current device. CuPy and PyTorch both work on its default stream."""

    torch_device = "cuda"

    def __init__(self) -> None:
        import cupy
        import torch

        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False  # msops never rounds float32 operands.
        self.arrays, self.event = cupy, cupy.cuda.Event
        self.elapsed_ms = cupy.cuda.get_elapsed_time
        self.cache_bytes = torch.cuda.get_device_properties().L2_cache_size
        self.name = f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}"
        self.bandwidths: dict[int, float] = {}
        self.ballast = torch.ones((2, 8 * self.cache_bytes), device=self.torch_device)

    def _copy_ballast(self) -> None:
        self.ballast[0].copy_(self.ballast[1])

    def time(self, calls: Sequence[Callable[[], Any]]) -> Time:
        """The median over rounds. A round counts only if the device never waited for Python."""
        times: list[Time] = []
        copies = 4
        results = [call() for call in calls]  # Fills the memory pools.
        while len(times) < _ROUNDS:
            results.clear()
            start, end = self.event(), self.event()
            for _ in range(copies):
                self._copy_ballast()
            start.record()
            began = time.perf_counter()
            results = [call() for call in calls]
            host = time.perf_counter() - began
            end.record()
            was_queued = not start.done
            end.synchronize()
            if was_queued:
                times.append(Time(self.elapsed_ms(start, end) / 1e3, host))
            elif (copies := 2 * copies) > 1024:
                raise RuntimeError("A call waits for the device, so it cannot be timed this way.")
        return Time(*(statistics.median(each) / len(calls) for each in zip(*times, strict=True)))

    def calls_for(self, size: int) -> int:
        """How many calls that each move `size` bytes it takes to outrun the cache."""
        return min(max(math.ceil(4 * self.cache_bytes / size), 4), _MOST_CALLS)

    def bandwidth(self, size: int) -> float:
        """The bytes per second, read and written, of copies that each move `size` bytes."""
        import torch

        if size not in self.bandwidths:
            sources = torch.ones((self.calls_for(size), size // 8), device=self.torch_device)
            self.bandwidths[size] = size / self.time([each.clone for each in sources]).device
        return self.bandwidths[size]


_normal = functools.lru_cache(3)(normal)


def _arrays(layer: Layer) -> list[np.ndarray]:
    """The inputs, then dy."""
    shapes = (shape for shape in (layer.x, layer.w, layer.y) if shape)
    return [_normal(tuple(shape), seed) for seed, shape in enumerate(shapes)]


def msops_calls(gpu: Gpu, layer: Layer, dtype: str, count: int) -> list[Call]:
    kwargs = {k: tuple(v) if isinstance(v, list) else v for k, v in layer.kwargs.items()}
    if layer.layout == "last":
        kwargs["data_format"] = f"N{'DHW'[5 - len(layer.x) :]}C"
    if layer.w:
        kwargs["pad_mode"] = "pad"
    function = partial(getattr(ms.ops, layer.fn), **kwargs)

    def run(*tensors: ms.Tensor) -> list[Any]:
        if layer.phase == "forward":
            return [function(*tensors[:-1])]
        outputs = []

        def keeping(*inputs: ms.Tensor) -> Any:
            outputs.append(function(*inputs))
            return outputs[0]

        gradients = ms.ops.GradOperation(get_all=True, sens_param=True)(keeping)(*tensors)
        return [*outputs, *gradients]

    arrays = map(gpu.arrays.asarray, _arrays(layer))
    arrays = [np.moveaxis(a, 1, -1) if layer.layout == "last" else a for a in arrays]
    arrays = [a.astype(getattr(ms, dtype).numpy, order="C") for a in arrays]
    return [partial(run, *map(ms.Tensor, arrays)) for _ in range(count)]


def torch_calls(gpu: Gpu, layer: Layer, dtype: str, count: int) -> list[Call]:
    import torch

    function = partial(getattr(torch.nn.functional, layer.fn), **layer.kwargs)
    is_training = layer.phase == "train"

    def run(*tensors: Any) -> list[Any]:
        y = function(*tensors[:-1])
        return [y, *torch.autograd.grad(y, tensors[:-1], tensors[-1])] if is_training else [y]

    last = torch.channels_last if len(layer.x) == 4 else torch.channels_last_3d
    order = last if layer.layout == "last" else torch.contiguous_format
    arrays = [torch.tensor(a).to(gpu.torch_device, getattr(torch, dtype)) for a in _arrays(layer)]
    return [
        partial(run, *(a.clone(memory_format=order).requires_grad_(is_training) for a in arrays))
        for _ in range(count)
    ]


def check_equal(layer: Layer, dtype: str, ours: Call, peer: Call) -> None:
    for name, tensor, its_peer in zip(("y", "dx", "dweight"), ours(), peer(), strict=False):
        got, expected = tensor.asnumpy().astype(np.float32), its_peer.detach().float().cpu().numpy()
        got = np.moveaxis(got, -1, 1) if layer.layout == "last" else got
        error = np.abs(got - expected).max() if got.shape == expected.shape else math.inf
        if not error <= TOLERANCE[dtype] * np.abs(expected).max():
            raise SystemExit(
                f"{layer.name}, channels {layer.layout}: {name} differs from PyTorch's by {error}."
            )


def race(gpu: Gpu, layer: Layer, dtype: str, bandwidth: float) -> Row:
    size = layer.traffic * getattr(ms, dtype).itemsize // 4
    count = gpu.calls_for(size)
    ours, peer = msops_calls(gpu, layer, dtype, count), torch_calls(gpu, layer, dtype, count)
    check_equal(layer, dtype, ours[0], peer[0])
    our_time, peer_time = gpu.time(ours), gpu.time(peer)
    passes = 1 if layer.phase == "forward" else 3 if layer.w else 2
    shares = size / our_time.device / bandwidth, gpu.bandwidth(size // passes) / bandwidth
    family = "convolution" if layer.w else "pooling"
    return Row(layer.name, family, layer.layout, layer.phase, our_time, peer_time, *shares)


HEADER = (
    "| Layer | Channels | Pass | msops µs | PyTorch µs | Ratio | Bandwidth | A copy's "
    "| msops host µs | PyTorch host µs |\n|---|---|---|--:|--:|--:|--:|--:|--:|--:|"
)


def line(row: Row) -> str:
    return (
        f"| {row.name} | {row.layout} | {row.phase} | {row.ours.device * 1e6:.1f} "
        f"| {row.peer.device * 1e6:.1f} | {row.ratio:.2f} | {row.share:.0%} | {row.copy_share:.0%} "
        f"| {row.ours.host * 1e6:.0f} | {row.peer.host * 1e6:.0f} |"
    )


def summary(rows: Iterable[Row]) -> list[str]:
    """Geometric means, with the worst layer in brackets."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.family, row.phase].append(row)
    lines = []
    for (family, phase), group in groups.items():
        ratios, shares = [row.ratio for row in group], [row.share for row in group]
        text = f"{family}, {phase}: {statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})"
        text += " times PyTorch's speed"
        if family == "pooling":
            copy = statistics.geometric_mean(row.copy_share for row in group)
            text += f", {statistics.geometric_mean(shares):.0%} ({min(shares):.0%}) of bandwidth"
            text += f" where a copy reaches {copy:.0%}"
        lines.append(text)
    return lines


def parse(arguments: Sequence[str] | None) -> tuple[argparse.Namespace, list[Layer]]:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--list", choices=LISTS, default="main", help="which layers")
    parser.add_argument("--only", default="", help="a pattern for the layers' names or functions")
    parser.add_argument("--dtype", choices=TOLERANCE, default="float32")
    parser.add_argument("--scale", type=int, default=1, help="multiplies every batch")
    parser.add_argument("--json", type=Path, help="also write the rows here")
    options = parser.parse_args(arguments)
    if options.scale < 1:
        parser.error(f"--scale must be at least 1, but got {options.scale}")
    try:
        pattern = re.compile(options.only)
    except re.error as error:
        parser.error(f"--only must be a regular expression ({error})")
    layers = [
        replace(layer.with_batch(layer.x[0] * options.scale), layout=layout, phase=phase)
        for layer, layout, phase in itertools.product(load_layers(options.list), LAYOUTS, PASSES)
        if pattern.search(f"{layer.name} {layer.fn}")
    ]
    if not layers:
        parser.error(f"no layer matches {options.only!r}")
    return options, layers


def why_not() -> str | None:
    if reason := why_no_gpu():
        return reason
    try:
        import torch
    except ImportError:
        return "PyTorch, the peer, is not installed"
    return None if torch.cuda.is_available() else "this PyTorch cannot use the GPU"


def main(arguments: Sequence[str] | None = None) -> None:
    options, layers = parse(arguments)
    if reason := why_not():
        print(f"Skipped the GPU benchmark: {reason}.")
        return
    gpu = Gpu()
    bandwidth = gpu.bandwidth(20 * gpu.cache_bytes)
    print(f"{gpu.name}, PyTorch {sys.modules['torch'].__version__}, {options.dtype}")
    print(f"A large copy moves {bandwidth / 1e9:,.0f} GB/s.\n\n{HEADER}")
    rows = []
    for layer in layers:
        rows.append(race(gpu, layer, options.dtype, bandwidth))
        print(line(rows[-1]), flush=True)
    print("", *summary(rows), sep="\n")
    if options.json:
        options.json.write_text(json.dumps([row._asdict() for row in rows], indent=1), "utf-8")


if __name__ == "__main__":
    main()
