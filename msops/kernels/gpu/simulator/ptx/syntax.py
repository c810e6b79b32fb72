"""One PTX instruction, with its operands as C++. Every register is a 64-bit word."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Mapping
from typing import NamedTuple


class Unsupported(Exception):
    """The simulator lacks this instruction, or this form of it."""


class Type(NamedTuple):
    """`kind` is b, u, s, f, bf or pred. `bits` is the width of one of its `lanes`."""

    kind: str
    bits: int
    lanes: int = 1

    @property
    def floating(self) -> bool:
        return self.kind in ("f", "bf")

    @property
    def narrow(self) -> bool:
        return self.floating and self.bits == 16

    @property
    def format(self) -> str:
        return "kBfloat16" if self.kind == "bf" else "kHalf"

    @property
    def cpp(self) -> str:
        """The type in which its values are computed."""
        if self.floating:
            return "float" if self.bits == 32 else "double"
        if self.kind == "pred":
            return "bool"
        name = {8: "char", 16: "short", 32: "int", 64: "long long"}[self.bits]
        return f"{'signed' if self.kind == 's' else 'unsigned'} {name}"

    def decode(self, word: str, lane: int = 0) -> str:
        word = f"({word} >> {lane * self.bits})" if lane else word
        if self.narrow:
            return f"double(msops_sim_from_narrow({word}, {self.format}))"
        return f"{'msops_sim::bits' if self.floating else 'static_cast'}<{self.cpp}>({word})"

    def encode(self, *lanes: str) -> str:
        """A lone signed value fills the word with its sign, as it would a wider register."""
        if self.narrow:
            words = [f"Word(msops_sim_to_narrow({value}, {self.format}))" for value in lanes]
        elif self.floating:
            words = [f"msops_sim::bits<Word>({self.cpp}({value}))" for value in lanes]
        else:
            words = [f"Word(static_cast<{self.cpp}>({value}))" for value in lanes]
        return words[0] if len(words) == 1 else f"Word({pack(words, self.bits)})"


U32, S32, U64, PRED = Type("u", 32), Type("s", 32), Type("u", 64), Type("pred", 1)
_TYPE = r"pred|[bus](8|16|32|64)|f32|f64|(b?f|[us])16(x2)?"

ROUNDINGS = {"rn": "kNearest", "rz": "kTowardZero", "rm": "kDown", "rp": "kUp"}

_SPECIAL_REGISTERS = {
    **{
        f"%{ptx}.{axis}": f"{cuda}.{axis}"
        for ptx, cuda in
        {"tid": "threadIdx", "ntid": "blockDim", "ctaid": "blockIdx", "nctaid": "gridDim"}.items()
        for axis in "xyz"
    },
    "%laneid": "msops_sim::lane()",
    "%warpid": "(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) / 32",
    "%lanemask_eq": "1u << msops_sim::lane()",
    "%lanemask_lt": "(1u << msops_sim::lane()) - 1",
    "%lanemask_le": "(2u << msops_sim::lane()) - 1",
    "%lanemask_ge": "~0u << msops_sim::lane()",
    "%lanemask_gt": "~1u << msops_sim::lane()",
    "%clock": "msops_sim_clock()",
    "%clock64": "msops_sim_clock()",
    "%globaltimer": "msops_sim_clock()",
    "WARP_SZ": "32",
}  # fmt: skip


class Register(NamedTuple):
    """`output` is the C++ variable that an output operand stands for."""

    name: str
    output: str = ""
    predicate: bool = False


def split(text: str, separator: str) -> list[str]:
    """Splits outside brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'|.""", text, re.DOTALL):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token == separator and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def pack(words: list[str], bits: int) -> str:
    """A Quad of these, the first in the lowest bits."""
    mask = f"{2**bits - 1}ull"
    return "(" + " | ".join(f"Quad({w} & {mask}) << {i * bits}" for i, w in enumerate(words)) + ")"


class Instruction:
    """A writer takes each modifier that it understands. One that is left makes it Unsupported."""

    def __init__(self, opcode: str, operands: str, registers: Mapping[str, Register]) -> None:
        self.name, *self.modifiers = opcode.split(".")
        self.operands = split(operands, ",") if operands.strip() else []
        self._registers = registers

    def take(self, pattern: str) -> str:
        """Removes the first modifier that matches and returns it, or else ""."""
        for modifier in self.modifiers:
            if re.fullmatch(pattern, modifier):
                self.modifiers.remove(modifier)
                return modifier
        return ""

    def need(self, pattern: str) -> str:
        if modifier := self.take(pattern):
            return modifier
        raise Unsupported

    def ignore(self, pattern: str) -> None:
        while self.take(pattern):
            pass

    def type(self) -> Type:
        kind, bits, pair = re.findall(r"([a-z]+)(\d*)(x2)?", self.need(_TYPE))[0]
        return Type(kind, int(bits or 1), 2 if pair else 1)

    def expect(self, *counts: int) -> list[str]:
        if len(self.operands) not in counts:
            raise Unsupported
        return self.operands

    def word(self, operand: str, type: Type = U64) -> str:
        """`type` says how a decimal fraction is held."""
        if operand in self._registers:
            return self._registers[operand].name
        if operand in _SPECIAL_REGISTERS:
            return f"Word({_SPECIAL_REGISTERS[operand]})"
        if operand.startswith("!"):
            return f"Word(!{self.word(operand[1:].strip())})"
        if re.fullmatch(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}", operand):
            if type.floating and type.bits != 4 * len(operand[2:]):
                raise Unsupported
            return f"0x{operand[2:]}ull"
        if type.floating and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", operand):
            if type.narrow:
                raise Unsupported
            data = struct.pack("<f" if type.bits == 32 else "<d", float(operand))
            return f"{int.from_bytes(data, 'little')}ull"
        if re.fullmatch(r"(?:(?:0[xX][\da-fA-F]+|0[bB][01]+|\d+)U?\b|[-+*/~&|^<>()\s])+", operand):
            return f"Word({operand})"
        raise Unsupported

    def is_predicate(self, operand: str) -> bool:
        return self._registers.get(operand.lstrip("! "), Register("")).predicate

    def value(self, operand: str, type: Type, lane: int = 0) -> str:
        return type.decode(self.word(operand, type), lane)

    def vector(self, operand: str) -> list[str]:
        return split(operand[1:-1], ",") if operand.startswith("{") else [operand]

    def packed(self, operand: str, bits: int, count: int, type: Type = U64) -> str:
        """A vector of `count` registers, as a Quad."""
        items = self.vector(operand)
        if len(items) != count or count * bits > 128:
            raise Unsupported
        return pack([self.word(item, type) for item in items], bits)

    def pointer(self, operand: str, shared: bool) -> str:
        """`[base + offset]` as a void*."""
        match = re.fullmatch(r"\[\s*([^-+\s]+)\s*(?:([-+])(.+))?\]", operand, re.DOTALL)
        if not match:
            raise Unsupported
        address = self.word(match[1])
        for term in split(match[3], "+") if match[3] else []:
            address += f" {match[2]} Word(int({self.word(term)}))"
        return f"ptx::{'shared' if shared else 'generic'}({address})"

    def write(self, operand: str, word: str) -> str:
        if operand == "_":
            return f"static_cast<void>({word});"
        if operand not in self._registers:
            raise Unsupported
        name, output, _ = self._registers[operand]
        return f"{name} = {word};" + (f" ptx::assign({output}, {name});" if output else "")

    def unpack(self, operand: str, quad: str, type: Type, count: int) -> str:
        """Spreads a Quad over a vector of `count` registers of this type."""
        items, bits = self.vector(operand), type.bits * type.lanes
        if len(items) != count or count * bits > 128:
            raise Unsupported
        part = Type("s" if type.kind == "s" else "u", bits)
        writes = (
            self.write(item, part.encode(f"msops_sim_quad >> {i * bits}"))
            for i, item in enumerate(items)
        )
        return f"{{ const Quad msops_sim_quad = {quad}; {' '.join(writes)} }}"


Writer = Callable[[Instruction], str]
