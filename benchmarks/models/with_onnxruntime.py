"""Each model's ONNX file in ONNX Runtime."""

from __future__ import annotations

import functools

import numpy as np

from benchmarks.cpu.cases import Job
from benchmarks.cpu.with_onnxruntime import session_of, version  # noqa: F401


def model(name: str, work: str, folder: str) -> Job:
    session, x = session_of(f"{folder}/{name}-{work}.onnx"), np.load(f"{folder}/{name}-{work}.npy")
    run = functools.partial(session.run, None, {session.get_inputs()[0].name: x})
    return Job(run, run)
