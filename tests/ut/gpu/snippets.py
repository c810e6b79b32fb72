"""Runs CUDA that a test writes out."""

import numpy as np

from tests.ut.gpu.harness import run

C_TYPES = {
    "float16": "__half", "bfloat16": "__nv_bfloat16", "float32": "float", "float64": "double",
    "int8": "signed char", "int16": "short", "int32": "int", "int64": "long long",
    "uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned",
    "uint64": "unsigned long long",
}  # fmt: skip


def write(folder, text):
    path = folder / f"snippet{len(list(folder.iterdir()))}.cu"
    path.write_text(text)
    return path


def evaluate(cuda, folder, expressions, result, head="", **inputs):
    """Each expression of the named inputs, for each of their elements, as the dtype `result`."""
    count = len(next(iter(inputs.values())))
    types = {name: C_TYPES[array.dtype.name] for name, array in inputs.items()}
    path = write(folder, "\n".join([
        head,
        "__global__ void k(",
        *(f"const {type}* {name}s," for name, type in types.items()),
        f"{C_TYPES[np.dtype(result).name]}* out, int n) {{",
        "for (int i = threadIdx.x; i < n; i += blockDim.x) {",
        *(f"const {type} {name} = {name}s[i];" for name, type in types.items()),
        *(f"out[{row} * n + i] = {each};" for row, each in enumerate(expressions)),
        "}}",
    ]))  # fmt: skip
    out = np.zeros((len(expressions), count), result)
    (out,) = run(cuda, "k", list(inputs.values()), [out], count, file=path)
    return dict(zip(expressions, out, strict=True))


def assert_all_equal(found, expected):
    """By expression. NaN equals NaN, but the two zeros differ."""
    for expression, values in expected.items():
        actual = found[expression]
        values = np.asarray(values, actual.dtype)
        np.testing.assert_array_equal(actual, values, expression)
        if actual.dtype.kind == "f":
            numbers = ~np.isnan(values)
            np.testing.assert_array_equal(
                np.signbit(actual[numbers]), np.signbit(values[numbers]), expression
            )
