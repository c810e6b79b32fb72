"""Print the graph, kernels and workspace that a call compiles to."""

from __future__ import annotations

import argparse
import ast
import contextlib
import re
import sys
from pathlib import Path
from typing import Any

import msops
from msops.cli.targets import find_operators, import_named, import_path
from msops.common.dtype import as_dtype
from msops.common.validator import Validator
from msops.kernels.backend import BACKENDS
from msops.ops.primitive import Primitive
from msops.testing.calls import samples_for

_TENSOR = re.compile(r"([a-z]\w*)\[([\d?, x]*)\]|()((?:\d+|\?)(?:x(?:\d+|\?))+)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: msops explain max_pool2d 8x64x112x112 kernel_size=3 stride=2"
    parser.add_argument(
        "target",
        help="an operator, a function of msops.ops, a plugin's folder, or a function or Cell "
        "as FILE.py:NAME or MODULE:NAME",
    )
    parser.add_argument(
        "arguments",
        nargs="*",
        metavar="ARGUMENT",
        help="a float32 tensor as 1x3x8x8, another as 'int32[4]' (? for an unknown size), a Python "
        "literal, or NAME=VALUE for a keyword or an attribute. With none, a sample is used",
    )
    parser.add_argument("--backend", choices=BACKENDS)
    parser.add_argument("--grad", action="store_true", help="explain the first input's gradient")
    parser.add_argument("--freeze", action="store_true", help="compile as jit(freeze=True) does")
    parser.add_argument("--time", action="store_true", help="also run it, and time each step")
    parser.add_argument("--source", action="store_true", help="also print the C++ or CUDA")


def parse_argument(text: str) -> Any:
    if match := _TENSOR.fullmatch(text):
        sizes = re.findall(r"\d+|\?", match[2] or match[4] or "")
        shape = [None if size == "?" else int(size) for size in sizes]
        return msops.Tensor(shape=shape, dtype=as_dtype(match[1] or "float32"))
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        named = getattr(msops.dtype, text, None)
        return named if isinstance(named, msops.DType) else text


def find_callable(target: str) -> Any:
    place, colon, name = target.rpartition(":")
    if not colon:
        return (
            getattr(msops.ops, target) if target in msops.ops.__all__ else find_operators(target)[0]
        )
    sys.path.insert(0, "")
    module = import_path(Path(place)) if place.endswith(".py") else import_named(place)
    if not hasattr(module, name):
        Validator("msops explain").fail("target", f"a name that {place} defines", repr(name))
    return getattr(module, name)


def run(options: argparse.Namespace) -> int:
    function = find_callable(options.target)
    pairs = [text.rpartition("=") for text in options.arguments]
    args = [parse_argument(value) for name, _, value in pairs if not name]
    kwargs = {name: parse_argument(value) for name, _, value in pairs if name}
    if isinstance(function, type):
        has_samples = not pairs and issubclass(function, Primitive)
        samples = [s for s in samples_for(function) if s.raises is None] if has_samples else []
        function, args = (
            (samples[0].op, list(samples[0].args)) if samples else (function(**kwargs), args)
        )
        kwargs = {}
    if isinstance(function, Primitive) and type(function).bind is Primitive.bind:
        args = [msops.Tensor(a) if isinstance(a, int | float | list) else a for a in args]
    if options.grad:
        function = msops.grad(function)
    if options.freeze:
        function = msops.jit(function, freeze=True)
    with msops.use_backend(options.backend) if options.backend else contextlib.nullcontext():
        explanation = msops.explain(function, *args, **kwargs)
    print(explanation)
    if options.time:
        print(f"\n{explanation.time()}")
    if options.source:
        print(f"\n{explanation.source or 'No step compiles any code.'}")
    return 0
