"""Each model through `torch.compile(backend="msops")`."""

from __future__ import annotations

import functools

import torch

from benchmarks.cpu.cases import Job
from benchmarks.cpu.with_msops import version  # noqa: F401
from benchmarks.models.with_torch import job_of
from benchmarks.models.works import WORKS


def model(name: str, work: str) -> Job:
    torch.compiler.reset()  # Or Dynamo would soon refuse to compile timm's shared code again.
    options = {"freeze": not WORKS[work].trains}
    return job_of(name, work, functools.partial(torch.compile, backend="msops", options=options))
