"""Each model's ONNX file in OpenVINO: `pip install --no-deps openvino` leaves out its telemetry."""

from __future__ import annotations

import functools
import os

import numpy as np
import openvino

from benchmarks.cpu.cases import Job


def version() -> str:
    return f"OpenVINO {openvino.__version__.partition('-')[0]}"


def model(name: str, work: str, folder: str) -> Job:
    threads = int(os.environ["MSOPS_NUM_THREADS"])
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # Otherwise it uses bfloat16 wherever it can.
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Or it may leave some of those threads idle.
    }
    compiled = openvino.Core().compile_model(f"{folder}/{name}-{work}.onnx", "CPU", settings)
    x = np.load(f"{folder}/{name}-{work}.npy")
    infer = compiled.create_infer_request().infer
    run = functools.partial(infer, [x], share_inputs=True, share_outputs=True)
    return Job(run, lambda: [run()[0].copy()])
