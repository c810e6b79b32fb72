"""Parses one C expression. A bare GPU machine has no C parser, and records need little of one."""

from __future__ import annotations

import re
from typing import NamedTuple

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_TOKEN = re.compile(
    r"/\*.*?\*/|(\.?\d(?:[eEpP][+-]|[\w.])*|\w+|\+\+|--|&&|\|\||<<|>>|[<>=!]=|\S)", re.DOTALL
)
_INTEGER = re.compile(r"(0x[\da-f]+|0b[01]+|0[0-7]*|[1-9]\d*)(u?l{0,2}|l{1,2}u)")
_DECIMAL = re.compile(r"((?:\d+\.\d*|\.\d+)(?:e[+-]?\d+)?|\d+e[+-]?\d+)[fl]?")
_HEXADECIMAL = re.compile(r"(0x(?:[\da-f]+\.?[\da-f]*|\.[\da-f]+)p[+-]?\d+)[fl]?")
_TYPES = {"bool", "char", "double", "float", "int", "long", "short", "signed", "unsigned"}


class Tree(NamedTuple):
    """`kind` is "name", "number", "call", "cast" or "operator". A choice's operator is "?:"."""

    kind: str
    value: str | float
    operands: tuple[Tree, ...] = ()


def parse(text: str) -> Tree:
    """Raises SyntaxError if the text is not one expression."""
    parser = _Parser(text)
    tree = parser.choice()
    parser.expect("")
    return tree


def _number(token: str) -> float:
    if match := _INTEGER.fullmatch(token):
        return int(match[1], 8 if token[0] == "0" and match[1].isdigit() else 0)
    if match := _DECIMAL.fullmatch(token):
        return float(match[1])
    if match := _HEXADECIMAL.fullmatch(token):
        return float.fromhex(match[1])
    raise SyntaxError(token)


class _Parser:
    def __init__(self, text: str) -> None:
        self._ahead = ["", *reversed([token for token in _TOKEN.findall(text) if token])]

    def _take(self, token: str) -> bool:
        if is_next := self._ahead[-1] == token:
            self._ahead.pop()
        return is_next

    def expect(self, token: str) -> None:
        if not self._take(token):
            raise SyntaxError(self._ahead[-1])

    def choice(self) -> Tree:
        condition = self._binary(0)
        if not self._take("?"):
            return condition
        if_true = self.choice()
        self.expect(":")
        return Tree("operator", "?:", (condition, if_true, self.choice()))

    def _binary(self, least: int) -> Tree:
        left = self._unary()
        while (level := _PRECEDENCE.get(self._ahead[-1], -1)) >= least:
            left = Tree("operator", self._ahead.pop(), (left, self._binary(level + 1)))
        return left

    def _unary(self) -> Tree:
        token = self._ahead.pop()
        if token in ("+", "-", "!", "~"):
            return Tree("operator", token, (self._unary(),))
        if token == "(":
            return self._bracketed()
        if not token.isidentifier():
            return Tree("number", _number(token.lower()))
        if not self._take("("):
            return Tree("name", token)
        arguments: list[Tree] = []
        while not self._take(")"):
            if arguments:
                self.expect(",")
            arguments.append(self.choice())
        return Tree("call", token, tuple(arguments))

    def _bracketed(self) -> Tree:
        words = []
        while self._ahead[-1] in _TYPES:
            words.append(self._ahead.pop())
        inner = None if words else self.choice()
        self.expect(")")
        return inner or Tree("cast", " ".join(words), (self._unary(),))
