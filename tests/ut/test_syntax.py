"""The parser of records' expressions, against a whole C parser."""

import random

import pycparser
import pytest

from msops.infer.elementwise.record import records
from msops.kernels.build.syntax import Tree, parse

SIGNS = "|| && | ^ & == != < <= > >= << >> + - * / %"


def converted(node):
    match type(node).__name__:
        case "ID":
            return Tree("name", node.name)
        case "Constant":
            return Tree("number", float(node.value))
        case "FuncCall":
            return Tree("call", node.name.name, tuple(map(converted, node.args or ())))
    return Tree("operator", getattr(node, "op", "?:"), tuple(map(converted, node)))


def by_pycparser(text):
    (function,) = pycparser.CParser().parse(f"int f() {{ return ({text}); }}").ext
    return converted(function.body.block_items[0].expr)


def expression(rng, depth):
    if not depth:
        return rng.choice(["x", "y_1", "2", "0.5", "1e-3"])
    a, b, c = (expression(rng, rng.randrange(depth)) for _ in range(3))
    binary = f"{a} {rng.choice(SIGNS.split())} {b}"
    others = [f"{a} ? {b} : {c}", f"({a})", f"{rng.choice('+-!~')} {a}", f"f({a}, {b})", "g()"]
    return rng.choice([binary] * 5 + others)


def test_trees_are_those_of_c():
    rng = random.Random(0)
    texts = [expression(rng, 6) for _ in range(300)]
    texts += [record.expression for record in records.entries.values() if record.expression]
    for text in texts:
        assert parse(text) == by_pycparser(text), text


@pytest.mark.parametrize(
    ("text", "value"),
    [("017", 15), ("0x1Fu", 31), ("0b11", 3), ("0", 0), ("12LL", 12), ("1.f", 1.0), (".5", 0.5),
     ("1E+2", 100.0), ("0x1.8p-1f", 0.75), ("/* two */ 2", 2)],
)  # fmt: skip
def test_numbers(text, value):
    assert parse(text) == Tree("number", value) and type(parse(text).value) is type(value)


@pytest.mark.parametrize(
    "text",
    ["", "x y", "(x", "x)", "f(x,)", "f(x y)", "x ? 1", "--x", "x = 1", "09", "1f", "'a'", "x[0]",
     "(int)", "x, y", "f(", "1.2.3"],
)  # fmt: skip
def test_what_is_not_one_expression_is_refused(text):
    with pytest.raises(SyntaxError):
        parse(text)
