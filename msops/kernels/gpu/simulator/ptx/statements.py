"""Replaces the asm statements of preprocessed text. Macros often build them, hence that order."""

from __future__ import annotations

import re
from collections import ChainMap

from msops.kernels.gpu.simulator.gaps import lacking_symbol
from msops.kernels.gpu.simulator.ptx import arithmetic, memory, warp
from msops.kernels.gpu.simulator.ptx.syntax import Instruction, Register, Unsupported, split

INSTRUCTIONS = {**arithmetic.WRITERS, **memory.WRITERS, **warp.WRITERS}

_STRING = r'R"(?P<fence>\w*)\((?P<raw>(?s:.*?))\)(?P=fence)"|"(?P<plain>(?:[^"\\\n]|\\.)*)"'
_LITERAL = rf"{_STRING}|'(?:[^'\\\n]|\\.)'"
_START = re.compile(
    rf"{_LITERAL}|\b(?:asm|__asm|__asm__)\s*(?:(?:__)?(?:volatile|inline)(?:__)?\s*)*(?P<open>\()"
)
_BRACKET = re.compile(rf"{_LITERAL}|[()]")
_LINE_MARKER = re.compile(r"^#.*$", re.MULTILINE)
_OPERAND = re.compile(r'"([=+]?)&?(\w)"\s*(\(.*\))', re.DOTALL)
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[%\w$]+)\s+)?([a-z][\w.:]*)(.*)", re.DOTALL)
_DECLARATION = re.compile(r"\.reg\s*\.(\w+)\s+([^.].*)", re.DOTALL)

# An operand's value as a word, by its constraint.
_WORDS = {
    "c": "static_cast<unsigned char>({})",
    "h": "static_cast<unsigned short>({})",
    "r": "static_cast<unsigned>({})",
    "l": "(msops_sim::Word)({})",
    "n": "(msops_sim::Word)({})",
    "f": "msops_sim::bits<msops_sim::Word>(static_cast<float>({}))",
    "d": "msops_sim::bits<msops_sim::Word>(static_cast<double>({}))",
}
# The writers leave the namespace off these.
_NAMES = re.compile(r"(?<![\w:])(?:Word|Quad|Mma|ptx|k[A-Z]\w*)\b")


def translate(text: str, start: int) -> str:
    """`start` is where the author's part begins. The simulator's own asm is the host's."""
    pieces, lacking = [text[:start]], set()
    while match := next((m for m in _START.finditer(text, start) if m["open"]), None):
        end = _closing(text, match.end())
        inside = text[match.end() : end - 1]
        try:
            code = _statement(_LINE_MARKER.sub("", inside))
        except Unsupported as gap:
            lacking.add(symbol := lacking_symbol(f"the PTX {gap}"))
            code = f"{symbol}();"
        layout = "\n".join(line * line.startswith("#") for line in inside.split("\n"))
        pieces += [text[start : match.start()], f"do {{ {code} }}{layout}", " while (0)"]
        start = end
    declarations = (
        f'extern "C" [[gnu::visibility("hidden")]] void {s}();\n' for s in sorted(lacking)
    )
    return "".join([*declarations, *pieces, text[start:]])


def _closing(text: str, start: int) -> int:
    depth = 1
    for token in _BRACKET.finditer(text, start):
        depth += (token[0] == "(") - (token[0] == ")")
        if not depth:
            return token.end()
    return len(text)


def _statement(inside: str) -> str:
    literals = re.match(rf"(?:\s*(?:{_STRING}))*", inside)
    assert literals
    template = "".join(
        part["raw"]
        or re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else " ", part["plain"] or "")
        for part in re.finditer(_STRING, literals[0])
    )
    _, outputs, inputs, *_ = [*split(inside[literals.end() :], ":"), "", ""]
    bindings, registers = [], {}
    for number, (access, constraint, expression) in enumerate(
        _operands(outputs) + _operands(inputs)
    ):
        register = Register(f"msops_sim_{number}", f"msops_sim_output{number}" * bool(access))
        if access:
            bindings.append(f"auto& {register.output} = {expression};")
        value = "0" if access == "=" else _WORDS[constraint].format(register.output or expression)
        bindings.append(f"[[maybe_unused]] msops_sim::Word {register.name} = {value};")
        registers[f"%{number}"] = register
    body = _NAMES.sub(r"msops_sim::\g<0>", _block(template, registers))
    return " ".join([*bindings, body]).replace("\n", " ")


def _operands(text: str) -> list[tuple[str, str, str]]:
    operands: list[tuple[str, str, str]] = []
    for piece in split(text, ",") if text else []:
        match = _OPERAND.fullmatch(piece)
        if not match or match[2] not in _WORDS:
            raise Unsupported(f"operand {' '.join(piece.split())}")
        operands.append((match[1], match[2], match[3]))
    return operands


def _block(template: str, operands: dict[str, Register]) -> str:
    rest = re.sub(r"//[^\n]*|/\*.*?\*/", " ", template, flags=re.DOTALL).replace("%%", "%")
    registers, code = ChainMap(operands), []
    while rest := rest.strip():
        if rest[0] == "{":
            registers = registers.new_child()
        elif rest[0] == "}":
            registers = registers.parents
        if rest[0] in "{};":
            code.append(rest[0])
            rest = rest[1:]
            continue
        line, _, rest = rest.partition(";")
        if declaration := _DECLARATION.fullmatch(line):
            for name in _declared(declaration[2]):
                variable = f"msops_sim_local{len(code)}"
                registers[name] = Register(variable, predicate=declaration[1] == "pred")
                code.append(f"[[maybe_unused]] Word {variable} = 0;")
        else:
            code.append(_instruction(line, registers))
    if code.count("{") != code.count("}"):
        raise Unsupported("block that spans several asm statements")
    return " ".join(code)


def _declared(names: str) -> list[str]:
    """`r<3>` declares r0, r1 and r2."""
    found = []
    for name, count in re.findall(r"([%\w$]+)\s*(?:<\s*(\d+)\s*>)?", names):
        found += [f"{name}{i}" for i in range(int(count))] if count else [name]
    return found


def _instruction(line: str, registers: ChainMap[str, Register]) -> str:
    try:
        if not (match := _INSTRUCTION.fullmatch(line.strip())):
            raise Unsupported
        guard, opcode, operands = match.groups()
        instruction = Instruction(opcode, operands, registers)
        if instruction.name not in INSTRUCTIONS:
            raise Unsupported
        code = INSTRUCTIONS[instruction.name](instruction)
        if instruction.modifiers:
            raise Unsupported
        return f"if ({instruction.word(guard)}) {{ {code} }}" if guard else code
    except Unsupported:
        raise Unsupported(f"instruction `{' '.join(line.split())[:120]}`") from None
