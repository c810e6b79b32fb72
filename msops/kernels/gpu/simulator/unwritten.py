"""Decides whether a launch's reads of unwritten memory matter, by giving them other garbage.

The NaN that such memory holds would vanish in a maximum, and many correct kernels read values that
they then drop. So a read is a fault exactly when the launch's results depend on it.
"""

from __future__ import annotations

import itertools

import numpy as np
from numpy.typing import NDArray

from msops.kernels.gpu.simulator.allocations import POISON
from msops.kernels.gpu.simulator.job import Job, Options, Outcome, Written
from msops.kernels.gpu.simulator.worker import Finding, Severity

# Zero, and then large and positive, and large and negative, in every type.
_GARBAGE = (0, 0x7B7B7B7B, 0xFBFBFBFB)


def harmful_read(job: Job, options: Options, outcome: Outcome) -> Finding | None:
    """The first read of unwritten memory that changes `outcome`, which may be a fault."""
    reads = outcome.reply.found(Severity.UNWRITTEN_READ)
    if not reads:
        return None
    # Garbage can make a loop all but endless.
    patience = min(options.timeout_ms, 1000 + 4 * outcome.reply.longest_block_ms)

    def matters(garbage: int, key: int = 0) -> bool:
        with job.run(
            options._replace(garbage=garbage, garbage_key=key, timeout_ms=patience)
        ) as rerun:
            return not _same(outcome, rerun, garbage)

    for garbage in filter(matters, _GARBAGE):
        guilty = next((r for r in reads if len(reads) == 1 or matters(garbage, r.key)), reads[0])
        return guilty._replace(message=f"{guilty.message}, and the result depends on its value")
    return None


def _same(first: Outcome, second: Outcome, garbage: int) -> bool:
    one, other = first.reply.fault, second.reply.fault
    if one or other:
        return bool(one and other and (one.block, one.thread) == (other.block, other.thread))
    return (
        first.reply.written == second.reply.written
        and first.reply.printed == second.reply.printed
        and not _differences(first.variables, second.variables, garbage).any()
        and all(map(_same_writes, first.written, second.written, itertools.repeat(garbage)))
    )


def _same_writes(first: Written, second: Written, garbage: int) -> bool:
    if not np.array_equal(first.marks, second.marks):
        return False
    if first.buffer.takes_garbage:
        differs = _differences(first.data, second.data, garbage, -first.buffer.extent.low % 4)
    else:
        differs = first.data != second.data
    return not (differs & (first.marks != 0)).any()


def _differences(
    first: NDArray[np.uint8], second: NDArray[np.uint8], garbage: int, first_word: int = 0
) -> NDArray[np.bool_]:
    """The bytes that differ, but for words that are mere copies of the garbage."""
    differs: NDArray[np.bool_] = first != second
    words = slice(first_word, first_word + max(first.size - first_word, 0) // 4 * 4)
    is_copy = (first[words].view(np.uint32) == POISON) & (second[words].view(np.uint32) == garbage)
    differs[words] &= ~np.repeat(is_copy, 4)
    return differs
