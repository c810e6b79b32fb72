"""The models, and what is timed of each."""

import json
from pathlib import Path
from typing import Any, NamedTuple

MODELS: dict[str, dict[str, Any]] = {
    entry["name"]: entry
    for entry in json.loads((Path(__file__).parents[1] / "models.json").read_text("utf-8"))
}


class Work(NamedTuple):
    batch: int
    trains: bool  # A forward and a backward pass, or else frozen inference.


WORKS = {"batch-1": Work(1, False), "batch-8": Work(8, False), "training": Work(4, True)}
