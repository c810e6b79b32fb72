"""Renders a chain of elementwise operators as C++, which both native back ends compile.

A record's expression is parsed as C, and each operation becomes a call of a function that the back
end defines: on vectors in cpu/elementwise/rows.h, on scalars in gpu/elementwise/chain.cuh. So one
expression means the same on both, and no compiler fuses a multiply with an add.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from msops.common.dtype import FLOATS, HALVES, DType, accumulator, bool_, int32, uint32
from msops.common.errors import CompileError
from msops.common.threefry import threefry
from msops.infer.elementwise.chain import NUMBER, Chain, Link
from msops.infer.elementwise.record import Elementwise, records
from msops.kernels.build import cache
from msops.kernels.build.syntax import Tree, parse

_ARITHMETIC = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "%": "fmod"}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_LOGIC = {"&&": "both", "||": "either"}

# The functions of floats that each back end defines, by the number of their arguments.
FUNCTIONS = {
    **dict.fromkeys((
        "abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "ceil", "cos", "cosh",
        "erf", "erfc", "exp", "exp2", "expm1", "floor", "lgamma", "log", "log10", "log1p", "log2",
        "rint", "round", "sin", "sinh", "sqrt", "tan", "tanh", "tgamma", "trunc",
    ), 1),
    **dict.fromkeys(("atan2", "copysign", "fmod", "hypot", "pow"), 2),
    "fma": 3,
}  # fmt: skip

# Functions that are themselves expressions, of `a` and `b`.
DEFINITIONS = {
    "max": "a > b || a != a ? a : b",
    "min": "a < b || a != a ? a : b",
    "fmax": "a > b || b != b ? a : b",
    "fmin": "a < b || b != b ? a : b",
    "fabs": "abs(a)",
    "rsqrt": "1 / sqrt(a)",
    "isnan": "a != a",
    "isinf": "a == a && a - a != 0",
    "isfinite": "a - a == 0",
}
# Integers wrap, and dividing one by 0 gives 0, as in NumPy. Neither may trap.
_IS_MINUS_ONE = "({0} < 0 && {0} == -1)".format
_FOR_INTEGERS = {
    **dict.fromkeys(("ceil", "floor", "rint", "round", "trunc"), "a"),
    "abs": "a < 0 ? -a : a",
    "copysign": "(a < 0) != (b < 0) ? -a : a",
    "divide": f"b == 0 ? 0 : {_IS_MINUS_ONE('b')} ? -a"
    f" : quotient(a, b == 0 || {_IS_MINUS_ONE('b')} ? 1 : b)",
    "fma": "a * b + c",
    "fmod": "b == 0 ? 0 : a - a / b * b",
    "pow": f"b >= 0 || a == 1 || {_IS_MINUS_ONE('a')} ? power(a, b < 0 ? b % 2 != 0 : b) : 0",
}
CONSTANTS = {
    "INFINITY": math.inf, "NAN": math.nan, "M_E": math.e, "M_PI": math.pi, "M_LN2": math.log(2),
    "M_SQRT2": math.sqrt(2), "M_SQRT1_2": math.sqrt(0.5), "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "true": 1, "false": 0,
}  # fmt: skip


class _Term(NamedTuple):
    """A variable of the rendered code. A truth, of dtype bool, is a mask on a CPU."""

    name: str
    dtype: DType


_parse = functools.cache(parse)


def _literal(value: float) -> str:
    if isinstance(value, int):
        return f"{value % 2**64}ull" if value >= 2**63 else f"{int(value)}"
    if math.isfinite(value):
        return repr(value)
    return f"from_bits({struct.unpack('Q', struct.pack('d', value))[0]:#x}ull)"


class _Code:
    """The statements of a chain. One that was already written is not written again."""

    def __init__(self, type_name: Callable[[DType], str]) -> None:
        self.type_name = type_name
        self.lines: list[str] = []
        self._known: dict[str, str] = {}

    def let(self, text: str, dtype: DType) -> _Term:
        if text not in self._known:
            self._known[text] = f"v{len(self._known)}"
            self.lines.append(f"const auto {self._known[text]} = {text};")
        return _Term(self._known[text], dtype)

    def call(self, function: str, dtype: DType, *arguments: _Term) -> _Term:
        return self.let(f"{function}({', '.join(term.name for term in arguments)})", dtype)

    def number(self, value: float, dtype: DType) -> _Term:
        return self.let(f"number<{self.type_name(dtype)}>(at, {_literal(value)})", dtype)

    def converted(self, term: _Term, dtype: DType) -> _Term:
        """As a truth, or as a number of `dtype`. A half type is held in float32, rounded."""
        held = accumulator(dtype)
        if term.dtype is dtype:
            return term
        if dtype is bool_:
            return self.let(f"{term.name} != {self.number(0, term.dtype).name}", bool_)
        if term.dtype is bool_:
            return self.call("choose", held, term, self.number(1, held), self.number(0, held))
        function = "rounded" if dtype in HALVES else "converted"
        return self.call(f"{function}<{self.type_name(dtype)}>", held, term)


@dataclass(frozen=True)
class _Word:
    """A uint32 on which Python's operators write code. Vectors and scalars spell them alike."""

    code: _Code
    term: _Term

    def _combined(self, operator: str, other: Any) -> _Word:
        right = other.term if isinstance(other, _Word) else self.code.number(other, uint32)
        return _Word(self.code, self.code.let(f"{self.term.name} {operator} {right.name}", uint32))

    __add__ = functools.partialmethod(_combined, "+")
    __xor__ = functools.partialmethod(_combined, "^")
    __or__ = functools.partialmethod(_combined, "|")
    __lshift__ = functools.partialmethod(_combined, "<<")
    __rshift__ = functools.partialmethod(_combined, ">>")


class _Expression:
    """Renders one record's expression, for operands of one dtype."""

    def __init__(self, code: _Code, record: Elementwise, dtype: DType) -> None:
        self._code, self._record = code, record
        self._dtype = int32 if dtype is bool_ else accumulator(dtype)

    def _fail(self, fault: str) -> NoReturn:
        record = self._record
        raise CompileError(f"For '{record.name}', the expression {record.expression!r} {fault}.")

    def render(self, text: str, names: Mapping[str, Any], *, is_ours: bool = False) -> _Term:
        """`names` holds a term for each input, and a number for each attribute."""
        try:
            return self._visit(_parse(text), names, is_ours)
        except SyntaxError:
            pass
        self._fail("must be one expression in C")

    def _visit(self, tree: Tree, names: Mapping[str, Any], is_ours: bool) -> _Term:
        code, (kind, value, operands) = self._code, tree

        def number(operand: Tree) -> _Term:
            return code.converted(self._visit(operand, names, is_ours), self._dtype)

        def truth(operand: Tree) -> _Term:
            return code.converted(self._visit(operand, names, is_ours), bool_)

        if not isinstance(value, str):
            return code.number(value, self._dtype)
        if kind == "name":
            return self._name(value, names)
        if kind == "call":
            arguments = list(map(number, operands))
            name = value if is_ours else self._function(value, len(arguments))
            return self._apply(name, *arguments)
        if value == "?:":
            return code.call("choose", self._dtype, truth(operands[0]), *map(number, operands[1:]))
        if value == "!":
            return code.let(f"!{truth(*operands).name}", bool_)
        if value in ("+", "-") and len(operands) == 1:
            operand = number(*operands)
            return code.call("negate", self._dtype, operand) if value == "-" else operand
        if value in _LOGIC:
            return code.call(_LOGIC[value], bool_, *map(truth, operands))
        if value in _COMPARISONS:
            return code.let(f" {value} ".join(number(each).name for each in operands), bool_)
        if value in _ARITHMETIC:
            return self._apply(_ARITHMETIC[value], *map(number, operands))
        self._fail(
            "may hold only names, numbers, calls, + - * / %, comparisons, && || ! and ?:, but has "
            + ("a Cast" if kind == "cast" else f"the operator {value}")
        )

    def _name(self, name: str, names: Mapping[str, Any]) -> _Term:
        value = names.get(name, CONSTANTS.get(name))
        if isinstance(value, _Term):
            return value
        if name in names and not isinstance(value, int | float):
            self._fail(f"needs a number for the attribute '{name}', but got {value!r}")
        if value is None:
            known = ", ".join([*names, *CONSTANTS])
            self._fail(f"names '{name}', which is none of its inputs or constants ({known})")
        return self._code.number(value, self._dtype)

    def _function(self, name: str, count: int) -> str:
        """The function that an author's call means. `expf` is `exp`, whatever the dtype."""
        counts = FUNCTIONS | {each: 1 + ("b" in text.split()) for each, text in DEFINITIONS.items()}
        if self._dtype is uint32:
            counts["threefry"] = 4
        plain = name if name in counts else name.removesuffix("f")
        if plain not in counts:
            self._fail(f"calls '{name}', but the functions are {', '.join(sorted(counts))}")
        if count != counts[plain]:
            self._fail(f"gives '{name}' {count} arguments, but it takes {counts[plain]}")
        return plain

    def _apply(self, name: str, *arguments: _Term) -> _Term:
        if name == "threefry":
            word: _Word = threefry(*(_Word(self._code, term) for term in arguments))
            return word.term
        is_float = self._dtype in FLOATS
        if text := DEFINITIONS.get(name) or (not is_float and _FOR_INTEGERS.get(name)):
            return self.render(text, dict(zip("abc", arguments, strict=False)), is_ours=True)
        if not is_float and name in FUNCTIONS:
            self._fail(f"calls '{name}', which takes only floats, on {self._dtype}")
        return self._code.call(name, self._dtype, *arguments)


def _render_step(code: _Code, step: Link, operands: list[_Term], dtypes: list[DType]) -> _Term:
    record = records.entries[step.name]
    pairs = zip(record.inputs, dtypes, strict=True)
    dtype = next(dtype for name, dtype in pairs if name not in record.conditions)
    names = dict(step.attributes) | dict(zip(record.inputs, operands, strict=True))
    result = _Expression(code, record, dtype).render(record.expression, names)
    stays_wide = record.output_dtype is None and step.dtype in HALVES
    return code.converted(result, accumulator(step.dtype) if stays_wide else step.dtype)


def render(chain: Chain, name: str, type_name: Callable[[DType], str]) -> str:
    """A struct whose `apply(at)` reads the chain's inputs at one place and writes its outputs."""
    code, dtypes, count = _Code(type_name), chain.dtypes, len(chain.inputs)
    terms = [
        code.let(f"read<{type_name(dtype)}, {number}>(at)", accumulator(dtype))
        for number, dtype in enumerate(chain.inputs)
    ]
    for step in chain.steps:
        if step.name == NUMBER:
            terms.append(code.number(dict(step.attributes)["value"], accumulator(step.dtype)))
            continue
        code.lines.append(f"// {step.name}")
        operands = [terms[value] for value in step.operands]
        if records.entries[step.name].output_dtype is not None:  # A cast or a comparison.
            operands = [
                code.converted(term, dtypes[value]) if value >= count else term
                for term, value in zip(operands, step.operands, strict=True)
            ]
        terms.append(_render_step(code, step, operands, [dtypes[v] for v in step.operands]))
    code.lines += [
        f"write<{type_name(dtypes[value])}, {count + number}>(at, {terms[value].name});"
        for number, value in enumerate(chain.outputs)
    ]
    widest = max(int32.itemsize, *(dtype.itemsize for dtype in dtypes))
    return "\n".join([
        f"struct {name} {{",
        f"  static constexpr int kInputs = {count}, kOutputs = {len(chain.outputs)};",
        f"  static constexpr int kWidestItem = {widest};",
        "  template <class At>",
        "  static CHAIN_INLINE void apply(At& at) {",
        *(f"    {line}" for line in code.lines),
        "  }",
        "};\n",
    ])  # fmt: skip


def source_file(name: str, text: str) -> Path:
    """Generated code as a file in the cache, so that a compiler's errors can point into it."""
    return cache.fetch(name, [text], lambda file: file.write_text(text, encoding="utf-8"))
