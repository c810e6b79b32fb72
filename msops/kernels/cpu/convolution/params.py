"""The parameter structs of the convolution kernels, and the constants that their plans share.

The C++ structs of the same names say what each field means.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from msops.infer.geometry import Axis
from msops.kernels.cpu.gemm.epilogue import ChainCall
from msops.kernels.cpu.kernel import Table

IN_A_ROUND = 64
MOST_PLANAR_STEPS = 160
STRIP_CHANNELS = 32
STRIP_SIZE = 22 * 1024
MOST_BATCH_TILES = 144
TILE_PEAKS = 48
WILD_BYTES = 320
MOST_CONTRAST = 32  # Between a Winograd tile's greatest value and a window's. The bound follows it.
DECLINED = 1  # The status with which Winograd leaves a launch to a direct algorithm.

DEFINES = {
    "IN_A_ROUND": IN_A_ROUND,
    "MOST_PLANAR_STEPS": MOST_PLANAR_STEPS,
    "STRIP_CHANNELS": STRIP_CHANNELS,
    "STRIP_SIZE": STRIP_SIZE,
    "MOST_BATCH_TILES": MOST_BATCH_TILES,
    "TILE_PEAKS": TILE_PEAKS,
    "WILD_BYTES": WILD_BYTES,
    "MOST_CONTRAST": MOST_CONTRAST,
    "DECLINED": DECLINED,
}


@dataclass(frozen=True)
class ProblemParams:
    which: int
    channels_last: bool
    batch: int
    groups: int
    inputs: int
    outputs: int
    axes: tuple[Axis, ...]
    bias: bool
    residual: bool
    relu: bool
    chain: ChainCall


@dataclass(frozen=True)
class Memory:
    workers: int
    scratch_size: int
    shared_size: int
    frozen: Table
    pack_only: bool


@dataclass(frozen=True)
class Index:
    """Along the batch, the three spatial axes and the channels."""

    at: tuple[int, ...] = (0,) * 5


@dataclass(frozen=True)
class Span:
    first: int
    count: int


@dataclass(frozen=True)
class Tiling:
    positions: Index
    tile: Index


@dataclass(frozen=True)
class Taps:
    """Along one axis: the filter cells `first`, `first + step`, ... read the source at
    `position * scale + shift`, `+ shift_step`, ... for the target `position * spread + residue`."""

    first: int
    step: int
    count: int
    scale: int
    shift: int
    shift_step: int
    spread: int = 1
    residue: int = 0

    @property
    def shifts(self) -> range:
        return range(self.shift, self.shift + self.count * self.shift_step, self.shift_step)


@dataclass(frozen=True)
class Phase:
    axes: tuple[Taps, ...]
    taps: Span

    def fields(self) -> list[int]:
        """As a row of a table."""
        return [value for part in (*self.axes, self.taps) for value in vars(part).values()]


@dataclass(frozen=True)
class Phases:
    first: Table
    count: int
    leading: Phase


@dataclass(frozen=True)
class Segments:
    starts: Table = None
    count: int = 0
    pitch: int = 0
    length: int = 0
    scale: int = 0
    step: int = 0


@dataclass(frozen=True)
class StagingParams:
    size: int
    pitch: Index
    advance: Index
    axes: tuple[Segments, ...]


class Blocking(NamedTuple):
    """A chunk takes some groups, and some of the panels that their target channels are cut into."""

    panel: int  # The channels in a panel.
    groups: int
    panels: int


@dataclass(frozen=True)
class Splits:
    count: int
    size: int
    tile_cycles: int


@dataclass(frozen=True)
class Direct:
    problem: ProblemParams
    memory: Memory
    tiling: Tiling
    staging: StagingParams
    blocking: Blocking
    phases: Phases
    steps: Table
    sums_pitch: int
    sums_size: int
    in_place: bool
    overlaps: bool
    tiles_inner: bool
    prefetch: bool
    chunk_cycles: int


@dataclass(frozen=True)
class Lines:
    direct: Direct
    axis: int
    steps: int
    pitch: Index
    point_pitch: int
    points_at: int
    products_at: int
    tables_at: int
    most_lines: int
    packed_at: int
    offsets: Table
    direct_steps: Table


@dataclass(frozen=True)
class Pairs:
    direct: Direct
    paired: Direct
    cells_at: int
    packed_at: int


@dataclass(frozen=True)
class Filter:
    problem: ProblemParams
    memory: Memory
    tiling: Tiling
    staging: StagingParams
    blocking: Blocking
    phases: Phases
    splits: Splits
    inputs_block: int
    taps: Table
    errors_pitch: int
    errors_size: int
    prefetch: bool


@dataclass(frozen=True)
class Depthwise:
    problem: ProblemParams
    memory: Memory
    tiling: Tiling
    phases: Phases
    splits: Splits
    block: int
    source_size: int
    target_size: int


@dataclass(frozen=True)
class TileAxis:
    residues: int
    tiles: int


@dataclass(frozen=True)
class Pitches:
    point: int
    tile: int


@dataclass(frozen=True)
class Winograd:
    problem: ProblemParams
    memory: Memory
    rows: TileAxis
    columns: TileAxis
    tiles: int
    batch: int
    fused: bool
    block: int
    parts: int
    source: Pitches
    target: Pitches
    points_size: int
    depth_pitch: int
    filter_pitch: int
    rows_of_a: Table
    steps_of_a: Table
    rows_of_c: Table
