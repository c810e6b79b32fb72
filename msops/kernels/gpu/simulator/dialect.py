"""Turns a CUDA file's text into C++ for the host's compiler. Every line keeps its number."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import NamedTuple

from msops.kernels.gpu import everyday

INCLUDE_FOLDER = Path(__file__).resolve().with_name("include")

# The names for which a kernel gets more than language.h: a header, or a macro that narrow/all.h
# tests. Compiling all of them would double the time that a small kernel takes.
_PARTS = {
    "atomics.h": r"atomic[A-Z]\w+",
    "special_functions.h": r"((sin|cos|sincos)pi|(__)?(sincos|exp10)|rcbrt|i?logb|erfc?inv|erfcx"
    r"|normcdf(inv)?|[jy][01n]|cyl_bessel_i[01]|fdim|ldexp|scalbl?n|ll?r(int|ound)|frexp|modf"
    r"|remquo|r?norm([34]d)?|rhypot|fdivide|__(tanh?|log2|log10|isnan|isinf|finite|signbit))f?"
    r"|ll?abs|(u|ll|ull)(min|max)|std",
    "rounding.h": r"__(float|double|u?int|u?ll)2(float|double|u?int|u?ll)_r[nzud]|__[fd]\w+_r[zud]"
    r"|__(fmaf_ieee|frsqrt|drcp|dsqrt)_rn",
    "intrinsics.h": r"__(mul(64)?hi|u?mul24|u?r?hadd|u?sad|brev(ll)?|nv_bswap\d+|funnelshift_\w+"
    r"|byte_perm|fns|double2(hi|lo)int|hiloint2double|nanosleep|prof_trigger|uni_sync|match_\w+"
    r"|reduce_\w+|barrier_sync\w*|cvta_\w+|nvvm_get_smem_pointer|is(Global|Shared|Local))"
    r"|clock(64)?",
    "simd.h": r"__v(?!olatile)[a-z]\w+|__dp[24]a\w*",
    "rare_vectors.h": r"(make_)?(u?long[234]|(u?(char|short|int|long|longlong)|float|double)1"
    r"|\w+4_(16|32)a)",
    "MSOPS_SIM_NARROW_ARITHMETIC": r"__h(?!alf|igh|ilo)[a-z2]\w*",
    "MSOPS_SIM_NARROW_FUNCTIONS": r"h2?(trunc|ceil|floor|rint|r?sqrt|rcp|(log|exp)(2|10)?|sin|cos"
    r"|tanh(_approx)?)",
    "MSOPS_SIM_NARROW_ROUNDING": r"__\w*(half|bfloat16)\w*_r[zud]|__\w*(int|short|ll)\w*_rn",
}

# The headers that a kernel may include, and ours for each.
_HEADERS = {
    r"cuda_(fp|bf)16\.h|mma\.h|cuComplex\.h|math_constants\.h|cupy/complex\.cuh": r"\g<0>",
    r"cooperative_groups(/(reduce|scan|memcpy_async))?\.h": "cooperative_groups.h",
    r"cuda_pipeline(_primitives)?\.h": "cuda_pipeline.h",
    r"cupy/(carray|float16)\.cuh": "cupy/float16.cuh",
    r"cupy/math_constants\.h": "math_constants.h",
    r"cupy/cuComplex_bridge\.h": "cuComplex.h",
    r"cuda/std/(algorithm|array|cmath|cstddef|cstdint|limits|type_traits|utility)": "cuda_std.h",
    r"(vector_(types|functions)|(device|math)_functions|builtin_types|sm_\d+_\w+)\.h": "language.h",
    r"device_atomic_functions\.h": "language.h",
}
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_PASTED_NAME = re.compile(r"\b(?:__\w*|h2?|atomic|make_)\s*##|##\s*(?:f|_r[nzud]|1)\b")

_PARENTHESES = r"\((?:[^();]|\((?:[^();]|\([^();]*\))*\))*\)"
_ALIGNMENT = rf"\b(?:__align__|__builtin_align__|alignas|__attribute__)\s*{_PARENTHESES}"
_DYNAMIC_SHARED = re.compile(
    rf"(?:{_ALIGNMENT}\s*|\b(?:volatile|const|__device__)\s+)*"
    r'\b(?:extern\b[^;{}#"]*?\b__shared__|__shared__\s+extern)\b[^;{}#]*\[\s*\](?:\s*\[[^\]]*\])*'
)
_DECLARATOR = re.compile(r"(\w+)\s*(\[\s*\](?:\s*\[[^\]]*\])*)")
_LAUNCH_BOUNDS = re.compile(rf"__launch_bounds__\s*({_PARENTHESES})([^{{;#]*)\{{")
# What a macro cannot say, since it depends on the words around.
_REWRITES = (
    # An explicit instantiation cannot be inline, and no function can be so twice.
    (r"(template\s+)__global__\b", r"\1"),
    (r"\b(?:inline|__inline__|__forceinline__)(\s+(?:static\s+)?__global__)\b", r"\1"),
    # alignas cannot follow the attribute that __shared__ stands for, which aligns further anyway.
    (r"(__shared__\s+(?:(?:volatile|static)\s+)?)alignas\b", r"\1__align__"),
    # A variable stays although this kernel only reads it, or only writes it.
    (
        rf"__device__\b(?=(?:{_ALIGNMENT}|(?!\boperator\b|__shared__)[^;(){{}}=#\\\n])*"
        r"\w\s*(?:[;\[]|=(?!=)))",
        "__attribute__((used))",
    ),
)


class Translation(NamedTuple):
    """`prelude` is ours, and comes before the author's macros so that they cannot reach into it."""

    prelude: str
    body: str


def parts_for(code: str) -> list[str]:
    if "##" in code and _PASTED_NAME.search(code):
        return list(_PARTS)
    names = " ".join(["", *set(re.findall(r"\w+", code)), ""])
    return [part for part, pattern in _PARTS.items() if re.search(f" (?:{pattern}) ", names)]


def has_ptx(text: str) -> bool:
    return "asm" in text and bool(re.search(r"\b(__)?asm(__)?\b", everyday.code_of(text)))


def translate(text: str) -> Translation:
    definitions, text = everyday.supply(everyday.blank_comments(text))
    parts = parts_for(everyday.code_of(text))
    headers = ["language.h", *(part for part in parts if part.endswith(".h"))]
    if has_ptx(text):
        headers.append("ptx.h")

    def hoist(include: re.Match[str]) -> str:
        for pattern, ours in _HEADERS.items():
            if match := re.fullmatch(pattern, include[1]):
                headers.append(match.expand(ours))
                return ""
        return include[0]

    text = _INCLUDE.sub(hoist, text)
    if re.search(r"extern\s+[^\s\"]", text):  # The search below takes milliseconds.
        text = _DYNAMIC_SHARED.sub(_dynamic_shared, text)
    text = _LAUNCH_BOUNDS.sub(r"\2{ msops_sim::launch_bounds\1;", text)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    if "cuda_std.h" in headers:
        definitions = definitions.replace(everyday.standard_library(), "")
    prelude = [f"#define {part}\n" for part in parts if not part.endswith(".h")]
    prelude += [
        f"#include {json.dumps(str(INCLUDE_FOLDER / header), ensure_ascii=False)}\n"
        for header in dict.fromkeys(headers)
    ]
    return Translation("".join(prelude) + definitions, text)


def _dynamic_shared(declaration: re.Match[str]) -> str:
    """Makes each `extern __shared__` array a reference to the one block of dynamic memory."""
    words = re.sub(rf"{_ALIGNMENT}|\b(?:extern|__shared__|__device__)\b", "", declaration[0])
    element = _DECLARATOR.split(words)[0]
    breaks = re.findall(r"\\?\n", declaration[0])
    references = (
        f"static auto& {name} = *reinterpret_cast<{element} (*){extents}>(msops_sim_dynamic_shared)"
        for name, extents in _DECLARATOR.findall(words)
    )
    return re.sub(r"\\?\n", " ", "; ".join(references)) + "".join(breaks)
