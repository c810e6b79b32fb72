"""Tells the user what a long compile is doing."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

from msops.kernels.build import cache

PATIENCE_SECONDS = 5.0


@contextlib.contextmanager
def announcing(work: str) -> Iterator[None]:
    """Prints a line now and then, for as long as the block runs."""
    done, start = threading.Event(), time.monotonic()

    def speak() -> None:
        while not done.wait(PATIENCE_SECONDS):
            line = f"msops: {work} ({time.monotonic() - start:.0f} s)"
            if files := ", ".join(dict.fromkeys(cache.being_built.copy())):
                line += f": building {files}, which later runs will find in {cache.cache_folder()}"
            print(line, file=sys.stderr, flush=True)

    speaker = threading.Thread(target=speak, name="msops-progress", daemon=True)
    speaker.start()
    try:
        yield
    finally:
        done.set()
        speaker.join()
