"""Show what msops finds on this machine, and how to get what is missing."""

from __future__ import annotations

import argparse
import os
import platform
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import msops
from msops.common.registry import load_plugins
from msops.kernels.backend import BACKENDS, get_backend, select_backend
from msops.kernels.build.cache import cache_folder
from msops.kernels.cpu.cores import thread_count
from msops.kernels.cpu.toolchain import get_toolchain
from msops.kernels.gpu import driver, nvrtc


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def _gpu() -> str:
    if reason := driver.why_no_gpu():
        return f"none: {reason}"
    runtime = driver.import_cupy().cuda.runtime
    devices = map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
    return ", ".join(f"{d['name'].decode()} (sm_{d['major']}{d['minor']})" for d in devices)


def _cache() -> str:
    folder = cache_folder()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        return f"{folder} cannot be written. Set MSOPS_CACHE_DIR to a folder of your own."
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    return f"{folder} ({size / 2**20:.1f} MiB; safe to delete)"


def _plugins() -> str:
    lines = [
        f"{p.name}: failed to load ({p.error}). Fix or uninstall it."
        if p.error
        else f"{p.name} ({p.package})"
        for p in load_plugins()
    ]
    return "\n".join(lines) or "none. 'msops new NAME' starts one."


def _facts() -> Iterator[tuple[str, Callable[[], object]]]:
    versions = f"Python {platform.python_version()}, NumPy {np.__version__}"
    yield "msops", lambda: f"{msops.__version__} ({versions})"
    yield "default back end", lambda: select_backend(()).name
    for name in BACKENDS:
        yield f"  {name}", partial(lambda name: get_backend(name) and "available", name)
    yield "compiler", lambda: f"{' '.join(get_toolchain().command)} ({get_toolchain().version})"
    yield "vector instructions", lambda: get_toolchain().instructions
    yield "threads", thread_count
    yield "GPU", _gpu
    yield "NVRTC", lambda: "{}.{}".format(*nvrtc.version())
    yield "cache", _cache
    yield "plugins", _plugins


def run(options: argparse.Namespace) -> int:
    for name, find in _facts():
        try:
            text = str(find())
        except (RuntimeError, ValueError, OSError) as error:
            text = f"missing. {error}"
        print(f"{name:21}" + text.replace("\n", "\n" + " " * 21))
    return 0
