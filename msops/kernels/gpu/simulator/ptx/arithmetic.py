"""The instructions that compute on one thread's registers."""

from __future__ import annotations

from msops.kernels.gpu.simulator.ptx.syntax import (
    PRED,
    ROUNDINGS,
    U32,
    Instruction,
    Type,
    Unsupported,
    Writer,
)

_FLOATING = {
    "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}",
    "fma": "::fma({0}, {1}, {2})", "mad": "::fma({0}, {1}, {2})", "neg": "-{0}",
    "abs": "::fabs({0})", "min": "::fmin({0}, {1})", "max": "::fmax({0}, {1})",
    "copysign": "::copysign({1}, {0})",
    "rcp": "1 / {0}", "sqrt": "::sqrt({0})", "rsqrt": "::rsqrt({0})", "ex2": "::exp2({0})",
    "lg2": "::log2({0})", "sin": "::sin({0})", "cos": "::cos({0})", "tanh": "::tanh({0})",
}  # fmt: skip

# The operation and the operands for msops_sim_compute.
_DIRECTED = {
    "add": ("kAdd", "{0}, {1}"), "sub": ("kAdd", "{0}, -{1}"), "mul": ("kMultiply", "{0}, {1}"),
    "div": ("kDivide", "{0}, {1}"), "rcp": ("kDivide", "1, {0}"), "sqrt": ("kSqrt", "{0}"),
    "fma": ("kFma", "{0}, {1}, {2}"), "mad": ("kFma", "{0}, {1}, {2}"),
}  # fmt: skip

# Each has the types of its sources: t for the instruction's own, and u for u32. Sums are taken in
# words, where overflow is defined.
_INTEGER = {
    "add": ("tt", "Word({0}) + {1}"), "sub": ("tt", "Word({0}) - {1}"), "neg": ("t", "-Word({0})"),
    "div": ("tt", "{0} / {1}"), "rem": ("tt", "{0} % {1}"),
    "abs": ("t", "{0} < 0 ? -Word({0}) : {0}"),
    "min": ("tt", "{0} < {1} ? {0} : {1}"), "max": ("tt", "{0} > {1} ? {0} : {1}"),
    "and": ("tt", "{0} & {1}"), "or": ("tt", "{0} | {1}"), "xor": ("tt", "{0} ^ {1}"),
    "not": ("t", "~Word({0})"), "cnot": ("t", "!{0}"),
    "shl": ("tu", "ptx::shift_left({0}, {1})"), "shr": ("tu", "ptx::shift_right({0}, {1})"),
    "popc": ("t", "::__popcll({0})"), "clz": ("t", "::__clzll({0}) - (64 - {bits})"),
    "brev": ("t", "::__brevll({0}) >> (64 - {bits})"),
    "bfe": ("tuu", "ptx::bfe({0}, {1}, {2})"), "bfi": ("ttuu", "ptx::bfi({0}, {1}, {2}, {3})"),
    "prmt": ("ttt", "ptx::prmt({0}, {1}, {2})"), "lop3": ("tttt", "ptx::lop3({0}, {1}, {2}, {3})"),
}  # fmt: skip

_RELATIONS = {
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
    "lo": "<", "ls": "<=", "hi": ">", "hs": ">=",
}  # fmt: skip
_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def compute(instruction: Instruction) -> str:
    type = instruction.type()
    if type.floating:
        return _floating(instruction, type)
    if instruction.name in ("mul", "mad"):
        return _multiply(instruction, type)
    if instruction.name not in _INTEGER:
        raise Unsupported
    letters, formula = _INTEGER[
        "cnot" if (instruction.name, type) == ("not", PRED) else instruction.name
    ]
    if instruction.name in ("add", "sub") and instruction.take("sat"):
        formula = f"ptx::clamp<{type.cpp}>({formula.replace('Word', '__int128')})"
    result, *sources = instruction.expect(1 + len(letters))
    lanes = []
    for lane in range(type.lanes):
        values = [
            instruction.value(source, type, lane)
            if letter == "t"
            else instruction.value(source, U32)
            for letter, source in zip(letters, sources, strict=True)
        ]
        lanes.append(formula.format(*values, bits=type.bits))
    return instruction.write(result, type.encode(*lanes))


def _multiply(instruction: Instruction, type: Type) -> str:
    part = instruction.need("lo|hi|wide")
    result, a, b, *added = instruction.expect(3 if instruction.name == "mul" else 4)
    product = f"Quad({instruction.value(a, type)}) * Quad({instruction.value(b, type)})"
    terms = [f"({product} >> {type.bits * (part == 'hi')})", *map(instruction.word, added)]
    wide = Type(type.kind, min(64, type.bits * 2)) if part == "wide" else type
    return instruction.write(result, wide.encode(" + ".join(terms)))


def _floating(instruction: Instruction, type: Type) -> str:
    name = instruction.name
    if name not in _FLOATING:
        raise Unsupported
    formula = _FLOATING[name]
    result, *sources = instruction.expect(1 + sum(f"{{{i}}}" in formula for i in range(3)))
    instruction.ignore("rn|approx|full")
    if name == "fma" and type.narrow:
        formula = "msops_sim_narrow_fma({0}, {1}, {2})"
    if name in _DIRECTED and not type.narrow and (mode := instruction.take("r[zmp]")):
        operation, operands = _DIRECTED[name]
        arguments = f"{operation}, {type.bits}, {ROUNDINGS[mode]}, {operands}"
        formula = f"{type.cpp}(msops_sim_compute({arguments}))"
    if name in ("min", "max") and instruction.take("NaN"):
        formula = f"ptx::keep_nan({{0}}, {{1}}, {formula})"
    flush = _flush(type) if instruction.take("ftz") else ""
    limit = _limit(instruction)
    lanes = []
    for lane in range(type.lanes):
        values = [f"{flush}({instruction.value(source, type, lane)})" for source in sources]
        lanes.append(f"{limit}({flush}({formula.format(*values)}))")
    return instruction.write(result, type.encode(*lanes))


def _flush(type: Type) -> str:
    if type.bits == 64:
        return ""
    return "ptx::flush_half" if type.narrow and type.kind == "f" else "ptx::flush"


def _limit(instruction: Instruction) -> str:
    return (
        "ptx::saturate" if instruction.take("sat") else "ptx::relu" * bool(instruction.take("relu"))
    )


def convert(instruction: Instruction) -> str:
    if instruction.take("tf32"):
        instruction.need("rna")
        result, source = instruction.expect(2)
        return instruction.write(
            result, f"ptx::to_tf32({instruction.value(source, instruction.type())})"
        )
    to, of = instruction.type(), instruction.type()
    if of.lanes != 1:
        raise Unsupported
    result, *sources = instruction.expect(1 + to.lanes)
    values = [instruction.value(source, of) for source in reversed(sources)]  # The last is lowest.
    ftz = instruction.take("ftz")
    if ftz and of == Type("f", 32):
        values = [f"ptx::flush({value})" for value in values]
    if not to.floating:
        return instruction.write(result, _to_integer(instruction, values[0], to, of))
    if whole := instruction.take("r[nzmp]i"):
        values = [f"::{_WHOLE[whole]}({value})" for value in values]
    mode, limit = ROUNDINGS[instruction.take("r[nzmp]") or "rn"], _limit(instruction)
    if to.narrow:
        values = [to.decode(f"msops_sim_round_to_narrow({v}, {to.format}, {mode})") for v in values]
    else:
        flush = _flush(to) if ftz else ""
        values = [f"{flush}(msops_sim_round_to_float({v}, {to.bits}, {mode}))" for v in values]
    return instruction.write(result, to.encode(*(f"{limit}({value})" for value in values)))


def _to_integer(instruction: Instruction, value: str, to: Type, of: Type) -> str:
    saturates = instruction.take("sat")
    if not of.floating:
        return to.encode(f"ptx::clamp<{to.cpp}>({value})" if saturates else value)
    mode = ROUNDINGS[instruction.need("r[nzmp]i")[:2]]
    signed = int(to.kind == "s")
    return f"msops_sim_round_to_integer({value}, {of.bits}, {to.bits}, {signed}, {mode})"


def move(instruction: Instruction) -> str:
    type = instruction.type()
    result, source = instruction.expect(2)
    bits = type.bits * type.lanes
    count = max(len(instruction.vector(result)), len(instruction.vector(source)))
    if count not in (1, 2, 4) or bits // count < 8 * (count > 1):
        raise Unsupported
    if result.startswith("{"):
        return instruction.unpack(result, instruction.word(source), Type("b", bits // count), count)
    if source.startswith("{"):
        return instruction.write(
            result, f"Word({instruction.packed(source, bits // count, count)})"
        )
    return instruction.write(result, instruction.word(source, type))


def set_predicate(instruction: Instruction) -> str:
    relation = instruction.need(rf"({'|'.join(_RELATIONS)})u?|num|nan")
    combine, type = instruction.take("and|or|xor"), instruction.type()
    results, *sources = instruction.expect(4 if combine else 3)
    if type.lanes != 1:
        raise Unsupported
    flush = _flush(type) if instruction.take("ftz") else ""
    a, b = (f"{flush}({instruction.value(source, type)})" for source in sources[:2])
    unordered = f"({a} != {a} || {b} != {b})" if type.floating else "false"
    if relation in ("num", "nan"):
        test = "!" * (relation == "num") + unordered
    else:
        test = f"{a} {_RELATIONS[relation[:2]]} {b}"
        test = f"{unordered} || {test}" if relation[2:] else f"!{unordered} && {test}"
    symbol = {"and": "&", "or": "|", "xor": "^", "": "|"}[combine]
    other = instruction.value(sources[2], PRED) if combine else "false"
    writes = (
        instruction.write(result.strip(), f"({'!' * i}msops_sim_test) {symbol} msops_sim_other")
        for i, result in enumerate(results.split("|"))
    )
    return (
        f"{{ const bool msops_sim_test = {test}, msops_sim_other = {other}; {' '.join(writes)} }}"
    )


def select(instruction: Instruction) -> str:
    type = instruction.type()
    result, a, b, which = instruction.expect(4)
    choice = (
        f"{instruction.word(which)} ? {instruction.word(a, type)} : {instruction.word(b, type)}"
    )
    return instruction.write(result, choice)


def funnel_shift(instruction: Instruction) -> str:
    name = instruction.need("l|r") + "c" * (instruction.need("wrap|clamp") == "clamp")
    instruction.need("b32")
    result, *sources = instruction.expect(4)
    return instruction.write(
        result, f"::__funnelshift_{name}({', '.join(map(instruction.word, sources))})"
    )


def dot_product(instruction: Instruction) -> str:
    first = 2 * (instruction.name == "dp2a" and instruction.need("lo|hi") == "hi")
    left = Type(instruction.type().kind, 8 if instruction.name == "dp4a" else 16)
    right = Type(instruction.type().kind, 8)
    result, *sources = instruction.expect(4)
    a, b, c = map(instruction.word, sources)
    return instruction.write(
        result, f"msops_sim::dot<{left.cpp}, {right.cpp}>({a}, {b}, {first}, {c})"
    )


WRITERS: dict[str, Writer] = {
    **dict.fromkeys([*_FLOATING, *_INTEGER], compute),
    "cvt": convert,
    "mov": move,
    "setp": set_predicate,
    "selp": select,
    "shf": funnel_shift,
    "dp2a": dot_product,
    "dp4a": dot_product,
}
