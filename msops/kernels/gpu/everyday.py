"""The names that nvcc gets from the host's headers, such as `uint`, `INFINITY` and `std::is_same`.

NVRTC and the simulator have no such headers. A file gets the names that it mentions and does not
define for itself, so its own definitions never clash with these.
"""

from __future__ import annotations

import math
import re

from msops.kernels.gpu.source import INCLUDE_FOLDER, read_source

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}  # As in NVIDIA's libcu++.

_TYPES = {
    **{f"int{bits}_t": f"signed {name}" for bits, name in _INTEGERS.items()},
    **{f"uint{bits}_t": f"unsigned {name}" for bits, name in _INTEGERS.items()},
    **{f"u{name}": f"unsigned {name}" for name in ("char", "short", "int", "long")},
    "intptr_t": "signed long long",
    "uintptr_t": "unsigned long long",
    "ssize_t": "long",
}


def _integer_limits(name: str, bits: int, suffix: str = "") -> dict[str, str]:
    most = f"{2 ** (bits - 1) - 1}{suffix}"
    return {
        f"{name}_MAX": most,
        f"{name}_MIN": f"(-{most} - 1)",
        f"U{name.replace('SCHAR', 'CHAR')}_MAX": f"{2**bits - 1}{'u' * (bits >= 32)}{suffix}",
    }


_CONSTANTS = {
    "M_PI": math.pi, "M_PI_2": math.pi / 2, "M_PI_4": math.pi / 4, "M_1_PI": 1 / math.pi,
    "M_2_PI": 2 / math.pi, "M_2_SQRTPI": 2 / math.sqrt(math.pi), "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5), "M_E": math.e, "M_LN2": math.log(2), "M_LN10": math.log(10),
    "M_LOG2E": math.log2(math.e), "M_LOG10E": math.log10(math.e),
}  # fmt: skip

_MACROS = {
    **{name: repr(value) for name, value in _CONSTANTS.items()},
    "INFINITY": "MSOPS_INFINITY",
    "HUGE_VALF": "MSOPS_INFINITY",
    "HUGE_VAL": "((double)MSOPS_INFINITY)",
    "NAN": "MSOPS_NAN",
    "FLT_MAX": "0x1.fffffep127f",
    "FLT_MIN": "0x1p-126f",
    "FLT_EPSILON": "0x1p-23f",
    "FLT_MANT_DIG": "24",
    "DBL_MAX": "0x1.fffffffffffffp1023",
    "DBL_MIN": "0x1p-1022",
    "DBL_EPSILON": "0x1p-52",
    "DBL_MANT_DIG": "53",
    "register": "",  # nvcc takes these three, and NVRTC does not.
    "__asm__": "asm",
    "__volatile__": "volatile",
    "CUDA_VERSION": "CUDART_VERSION",
    "offsetof": "MSOPS_OFFSETOF",
    "CHAR_BIT": "8",
    "SIZE_MAX": "0xfffffffffffffffful",
    **_integer_limits("SCHAR", 8),
    **_integer_limits("SHRT", 16),
    **_integer_limits("INT", 32),
    **_integer_limits("LONG", 64, "l"),
    **_integer_limits("LLONG", 64, "ll"),
    **_integer_limits("INT8", 8),
    **_integer_limits("INT16", 16),
    **_integer_limits("INT32", 32),
    **_integer_limits("INT64", 64, "ll"),
}

# The only spellings that NVRTC takes as constants. The simulator's language.h has its own.
NVRTC_PRELUDE = """#define MSOPS_INFINITY (1.0f / 0.0f)
#define MSOPS_NAN (-(0.0f / 0.0f))
#define MSOPS_OFFSETOF(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
"""

_C_HEADERS = "assert|float|inttypes|limits|math|stdbool|stddef|stdint|stdio|stdlib|string"
_CPP_HEADERS = "algorithm|array|functional|limits|type_traits|utility"
_HOST_INCLUDE = re.compile(
    rf'^[ \t]*#[ \t]*include[ \t]*["<](?:(?:{_C_HEADERS})\.h|c(?:{_C_HEADERS})|{_CPP_HEADERS}'
    r'|cuda\.h|cuda_runtime(?:_api)?\.h|device_launch_parameters\.h|sys/types\.h)[">]',
    re.MULTILINE,
)
_LITERAL_OR_COMMENT = re.compile(
    r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)'|(?P<comment>//(?:\\\n|[^\n])*|/\*.*?\*/)""",
    re.DOTALL,
)
_BLANKS = {code: " " for code in range(ord("!"), ord("~") + 1) if chr(code) not in "/*"}
_USES_STD = re.compile(r"(?<!\w::)\bstd\s*::|\busing\s+namespace\s+std\b")
_DEFINES_STD = re.compile(r"\bnamespace\s+std\s*[{=]")


def code_of(text: str) -> str:
    """Without comments and string literals, for finding out what a file mentions."""
    return _LITERAL_OR_COMMENT.sub(" ", text)


def blank_comments(text: str) -> str:
    """Empties each comment of its words. Every line and column stays where it is."""

    def blank(match: re.Match[str]) -> str:
        if not match["comment"]:
            return match[0]
        return "\\\n".join(part.translate(_BLANKS) for part in match[0].split("\\\n"))

    return _LITERAL_OR_COMMENT.sub(blank, text)


def standard_library() -> str:
    return read_source(INCLUDE_FOLDER / "standard.cuh").text


def settings() -> str:
    """All that `supply` can add, for cache keys."""
    return repr((NVRTC_PRELUDE, _TYPES, _MACROS, _HOST_INCLUDE.pattern, standard_library()))


def supply(text: str) -> tuple[str, str]:
    """The definitions that `text` needs, and `text` without its includes of the host's headers."""
    code = code_of(text)
    names = set(re.findall(r"\w+", code))
    lines = [
        f"typedef {meaning} {name};\n"
        for name, meaning in _TYPES.items()
        if name in names and not _defines(code, name)
    ]
    lines += [
        f"#define {name} {meaning}\n"
        for name, meaning in _MACROS.items()
        if name in names and not _defines(code, name)
    ]
    if "std" in names and _USES_STD.search(code) and not _DEFINES_STD.search(code):
        lines.append(standard_library())
    return "".join(lines), _HOST_INCLUDE.sub("", text)


def _defines(code: str, name: str) -> bool:
    """Repeating a typedef is harmless, and the file's own may be under an #if that is false."""
    typedefs = re.findall(rf"\btypedef\s([^;]*?)\b{name}\s*[;,]", code)
    if any(_words(meaning) != _words(_TYPES.get(name, "")) for meaning in typedefs):
        return True
    before = "define|struct|class" + "|int|unsigned|long|float|double|auto" * (name in _MACROS)
    return bool(re.search(rf"\b(?:{before})\s+{name}\b|\b{name}\s*=(?!=)", code))


def _words(type_name: str) -> list[str]:
    words = type_name.split()
    return sorted(word for word in words if "char" in words or word not in ("int", "signed"))
