"""The profile of each launch, by source line."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections import defaultdict
from collections.abc import Iterator

from msops.common.errors import BackendError
from msops.kernels.backend import use_backend
from msops.kernels.gpu.occupancy import Occupancy, Resources, resources_of
from msops.kernels.gpu.profiling.counts import Counts, count_steps
from msops.kernels.gpu.simulator import trace
from msops.kernels.gpu.simulator.lines import Line, lines_of, symbolizer

__all__ = ["LaunchProfile", "profile_launches"]


class LaunchProfile:
    """How one launch would use a GPU. Its figures are counts, not times.

    Attributes:
        kernel: The function's name, with its template arguments.
        grid: The blocks along each axis.
        block: The threads along each axis.
        dynamic_shared_bytes: Of each block.
        counted_blocks: The counts are of this many blocks, which in a long launch are not all.
        total: Its `Counts`.
        lines: Those of each line, which has a `file` and a `number`, in order. Code in CUDA's
            functions and in msops.cuh counts at the line that calls it.
    """

    def __init__(self, traced: trace.Trace) -> None:
        self._program = program = traced.program
        self.kernel = program.expression
        self.grid, self.block, self.dynamic_shared_bytes = traced.geometry
        self.counted_blocks = traced.blocks
        # With the author's lines that led to each step, innermost first.
        self._steps: list[tuple[list[Line], Counts]] = []
        stacks = lines_of(program.library, traced.steps["calls"].tolist())
        is_access = traced.steps["action"] != trace.Action.CONTROL
        for stack, counts, accesses in zip(stacks, count_steps(traced), is_access, strict=True):
            if stack and stack[0].is_cudas:  # A device has one instruction for all its branches.
                counts = counts._replace(divergent_branches=0) if accesses else Counts()
            self._steps.append(([line for line in stack if line.is_authors], counts))
        self.total = Counts.total(counts for _, counts in self._steps)
        by_line = defaultdict(list)
        for stack, counts in self._steps:
            if stack and any(counts):
                by_line[stack[0]].append(counts)
        self.lines = {line: Counts.total(by_line[line]) for line in sorted(by_line)}

    def within(self, file: str, first: int = 1, last: int = sys.maxsize) -> Counts:
        """The counts of these lines of the file whose path ends so, and of all that they call."""
        found = [
            counts
            for stack, counts in self._steps
            if any(line.file.endswith(file) and first <= line.number <= last for line in stack)
        ]
        if not found:
            raise ValueError(
                f"For 'within', the lines must be some that '{self.kernel}' ran, but got lines "
                f"{first} to {last} of {file!r}."
            )
        return Counts.total(found)

    @functools.cached_property
    def resources(self) -> Resources:
        """Its `registers`, `spilled_bytes`, `local_bytes` and static `shared_bytes`, for an H100.

        Raises:
            BackendError: If NVRTC is not installed.
        """
        return resources_of(self._program.path, self.kernel, self._program.setup)

    @property
    def occupancy(self) -> Occupancy:
        """The `blocks` that fit on a multiprocessor, the `fraction` of its warps that they are, and
        what they are `limited_by`. It needs NVRTC too."""
        return self.resources.occupancy(math.prod(self.block), self.dynamic_shared_bytes)


@contextlib.contextmanager
def profile_launches() -> Iterator[list[LaunchProfile]]:
    """Runs operators on 'cuda-sim', and adds to a list the profile of each kernel that is launched.

    Raises:
        BackendError: If the simulator cannot run here.
    """
    launches: list[LaunchProfile] = []
    with use_backend("cuda-sim"):
        if not symbolizer():
            raise BackendError("A profile needs addr2line to name its lines. Install binutils.")
        token = trace.listener.set(lambda traced: launches.append(LaunchProfile(traced)))
        try:
            yield launches
        finally:
            trace.listener.reset(token)
