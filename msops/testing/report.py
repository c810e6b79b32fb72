"""What the checker found."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "failed", "skipped"]

CUDA_CHECK = "CUDA checked"  # A Result has it only to say that an operator's was not.
_MOST_NAMED = 3


class Failure(Exception):
    """A check found a fault. The message names its cause."""


class Skip(Exception):
    """A check could not be made. The message says why."""


@dataclass(frozen=True)
class Result:
    """One check of one operator, on one back end if `backend` is not empty.

    `message` gives the cause of a failure, the reason for a skip, or a warning about a pass.
    `reproduce` is a short program that shows a failure.
    """

    operator: str
    check: str
    backend: str
    status: Status
    message: str = ""
    reproduce: str = ""

    @property
    def title(self) -> str:
        return f"{self.operator}: {self.check}" + (f" on {self.backend}" if self.backend else "")

    def __str__(self) -> str:
        text = f"{self.status.upper()} {self.title}"
        if self.message:
            text += "\n" + textwrap.indent(self.message, "  ")
        if self.reproduce:
            text += "\n  To reproduce:\n" + textwrap.indent(self.reproduce, "    ")
        return text


class Report(tuple[Result, ...]):
    """The Results of a run, in order."""

    def __new__(cls, results: Iterable[Result] = ()) -> Report:
        return super().__new__(cls, results)

    @property
    def failures(self) -> list[Result]:
        return [result for result in self if result.status == "failed"]

    @property
    def ok(self) -> bool:
        """Whether nothing failed. Some checks may have been skipped."""
        return not self.failures

    @property
    def summary(self) -> str:
        """One line with the counts. It also names the operators whose CUDA could not be run."""
        counts = Counter(result.status for result in self)
        line = f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped"
        names = [result.operator for result in self if result.check == CUDA_CHECK]
        if len(names) > _MOST_NAMED:
            names = [f"{len(names)} operators"]
        return f"{line}. The CUDA of {', '.join(names)} was not checked." if names else line

    def __str__(self) -> str:
        return "\n".join(
            [*(str(r) for r in self if r.status != "passed" or r.message), self.summary]
        )
