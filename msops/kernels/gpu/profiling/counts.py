"""Counts sectors, bank conflicts and idle lanes as the hardware has them, for each step."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msops.kernels.gpu.profiling.lockstep import WARP_SIZE, Indices, lockstep
from msops.kernels.gpu.simulator.trace import Action, Trace

SECTOR_BYTES = 32
_BANK_BYTES = 4
_ALL_BANKS_BYTES = 128


class Counts(NamedTuple):
    """A request is one load, store or atomic, made by the active lanes of one warp.

    Attributes:
        load_requests: Those that read global memory.
        load_sectors_used: The 32-byte sectors that their distinct bytes would fill.
        load_sectors_fetched: The sectors that those bytes lie in.
        store_requests: With the next two, the same for global stores and atomics.
        shared_requests: Those to shared memory.
        bank_conflicts: The extra passes that these take, because lanes want different words of
            one bank.
        divergent_branches: The times that the lanes of a warp went different ways.
        warp_steps: The accesses, comparisons and basic blocks that warps went through.
        lane_steps: The same, counted once for each active lane.
    """

    load_requests: int = 0
    load_sectors_used: int = 0
    load_sectors_fetched: int = 0
    store_requests: int = 0
    store_sectors_used: int = 0
    store_sectors_fetched: int = 0
    shared_requests: int = 0
    bank_conflicts: int = 0
    divergent_branches: int = 0
    warp_steps: int = 0
    lane_steps: int = 0

    @property
    def active_lanes(self) -> float:
        """The average, of 32."""
        return self.lane_steps / self.warp_steps if self.warp_steps else WARP_SIZE

    @staticmethod
    def total(parts: Iterable[Counts]) -> Counts:
        return Counts(*map(sum, zip(Counts(), *parts, strict=True)))


class _Accesses(NamedTuple):
    """One item for each lane of each request."""

    request: Indices
    step: Indices
    lane: Indices
    address: Indices
    size: Indices

    def where(self, wanted: NDArray[Any]) -> _Accesses:
        return _Accesses(*(column[wanted] for column in self))


def count_steps(trace: Trace) -> list[Counts]:
    """For each of `trace.steps`."""
    if not trace.events.size:
        return []
    events = trace.events[np.argsort(trace.events["thread"], kind="stable")]
    threads, steps = events["thread"].astype(np.int64), events["step"].astype(np.int64)
    warps = lockstep(threads, steps)
    actions, sizes = trace.steps["action"][steps], trace.steps["size"][steps].astype(np.int64)
    addresses = events["address"].astype(np.int64)
    accesses = _Accesses(warps.instruction, steps, threads % WARP_SIZE, addresses, sizes)
    leaders = np.unique(warps.instruction, return_index=True)[1]

    def by_step(owners: Indices, amounts: Indices | None = None) -> list[int]:
        totals: list[int] = np.bincount(owners, amounts, trace.steps.size).astype(np.int64).tolist()
        return totals

    columns = []
    is_store = (actions == Action.GLOBAL_STORE) | (actions == Action.GLOBAL_ATOMIC)
    for wanted in (actions == Action.GLOBAL_LOAD, is_store):
        owners, used, fetched = _sectors(accesses.where(wanted))
        columns += [by_step(owners), by_step(owners, used), by_step(owners, fetched)]
    in_shared = actions >= Action.SHARED_LOAD
    is_atomic = actions[in_shared] == Action.SHARED_ATOMIC
    columns += [
        by_step(steps[leaders[in_shared[leaders]]]),
        by_step(*_conflicts(accesses.where(in_shared), is_atomic)),
        by_step(steps[leaders[warps.parts[leaders]]]),
        by_step(steps[leaders]),
        by_step(steps),
    ]
    return [Counts(*row) for row in zip(*columns, strict=True)]


def _changes(*columns: Indices) -> NDArray[np.bool_]:
    """Where each run of equal rows starts."""
    starts: NDArray[np.bool_] = np.any([np.diff(c, prepend=-1) != 0 for c in columns], axis=0)
    return starts


def _sectors(accesses: _Accesses) -> tuple[Indices, Indices, Indices]:
    """For each request: its step, the sectors that it uses, and those that it fetches."""
    request, step, _, address, size = accesses.where(
        np.lexsort((accesses.address, accesses.request))
    )
    firsts = np.flatnonzero(_changes(request))
    distinct_bytes = np.add.reduceat(_changes(request, address) * size, firsts)
    fetched = np.add.reduceat(_changes(request, address // SECTOR_BYTES).astype(np.int64), firsts)
    return step[firsts], -(-distinct_bytes // SECTOR_BYTES), fetched


def _conflicts(accesses: _Accesses, is_atomic: NDArray[np.bool_]) -> tuple[Indices, Indices]:
    """For each phase of each request: its step, and the passes that it takes beyond the first.

    A phase is the lanes whose accesses could fill the banks once: all 32 at 4 bytes, 16 at 8 bytes,
    and 8 at 16 bytes. Lanes that want the same word share a pass, unless they update it atomically.
    """
    width = np.maximum(accesses.size, _BANK_BYTES)
    lanes_in_a_phase = _ALL_BANKS_BYTES // width
    phase = accesses.request * WARP_SIZE + accesses.lane // lanes_in_a_phase
    word = accesses.address // width
    bank = word % lanes_in_a_phase
    order = np.lexsort((word, bank, phase))
    phase, bank, word, step = phase[order], bank[order], word[order], accesses.step[order]
    needs_a_pass = (_changes(phase, word) | is_atomic[order]).astype(np.int64)
    banks = np.flatnonzero(_changes(phase, bank))
    passes = np.add.reduceat(needs_a_pass, banks)
    phases = np.flatnonzero(_changes(phase[banks]))
    return step[banks[phases]], np.maximum.reduceat(passes, phases) - 1
