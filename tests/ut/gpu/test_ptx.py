"""Inline PTX. NVRTC compiles each kernel too, so what the simulator runs here is real PTX."""

import itertools
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from msops.kernels.gpu import nvrtc
from msops.kernels.gpu.errors import KernelFault
from tests.ut.gpu.harness import line_of, run
from tests.ut.gpu.snippets import assert_all_equal, evaluate, write

FILE = Path(__file__).with_name("tensor_cores.cu")


def assert_valid(path):
    assert nvrtc.compile_text(path.read_text(), path.name, [], 90).cubin


def pipelined(cuda, k, **defines):
    rng, stride = np.random.default_rng(k), 104
    a, b = (rng.integers(-8, 8, shape).astype(np.float16) for shape in [(32, stride), (k, 16)])
    a[:, k:] = np.nan
    (c,) = run(
        cuda, "pipelined", [a, b], [np.zeros((32, 16), np.float32)], k, stride,
        block=64, shared_bytes=3 * 32 * 16 * 2, file=FILE, defines=defines,
    )  # fmt: skip
    return c, a[:, :k].astype(np.float32) @ b.astype(np.float32)


def test_the_kernels_here_are_valid():
    assert_valid(FILE)


@pytest.mark.parametrize("k", [5, 64, 99])
def test_a_pipelined_product(cuda, k):
    np.testing.assert_array_equal(*pipelined(cuda, k))


@pytest.mark.parametrize(
    ("defines", "cause"),
    [({"STAGES_LEFT": 2}, "cp.async"), ({"BARRIER": "__syncwarp()"}, "race|cp.async")],
)
def test_reading_a_stage_too_early_is_a_fault(defines, cause):
    with pytest.raises(KernelFault, match=cause) as caught:
        pipelined("cuda-sim", 99, **defines)
    if "STAGES_LEFT" in defines:
        assert caught.value.location == line_of(FILE.name, "reads a stage")


COPY = 'asm("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(at), "l"(x + threadIdx.x));'
WAIT = 'asm("cp.async.wait_all;");'


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (f'{COPY} asm("cp.async.wait_group 0;"); *y = s[threadIdx.x];', "cp.async"),
        (f"{COPY} {WAIT} y[threadIdx.x] = s[threadIdx.x / 2];", "race"),
        (f"at += 2; {COPY}", "misaligned cp.async"),
        (f"at += 4; {COPY}", "overrun"),
        (f"x += 1; {COPY}", "out of bounds"),
        ('asm("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(*y) : "r"(at));',
         "misaligned"),
        ('if (threadIdx.x) asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(at));',
         "only some threads"),
    ],
    ids=["uncommitted", "no barrier", "misaligned", "target", "source", "row", "part of a warp"],
)  # fmt: skip
def test_faults(tmp_path, body, cause):
    path = write(tmp_path, f"""__global__ void k(const int* x, int* y) {{
        __shared__ int s[32];
        unsigned at = __cvta_generic_to_shared(s + threadIdx.x);
        {body}
    }}""")  # fmt: skip
    with pytest.raises(KernelFault, match=cause) as caught:
        run("cuda-sim", "k", [np.ones(32, np.int32)], [np.zeros(32, np.int32)], file=path)
    assert caught.value.location == f"{path}:4"


def test_ldmatrix_stmatrix_and_movmatrix(cuda):
    x = np.arange(256, dtype=np.uint16).reshape(4, 8, 8)
    outputs = [np.zeros((32, 8), np.uint32), np.zeros((4, 8, 4), np.uint32)]
    held, transposed = run(cuda, "matrices", [x.view(np.uint32)], outputs, file=FILE)
    for lane in range(32):
        matrices = [*x, x[2].T, x[3].T, x[0][::-1], x[1].T]
        expected = [each[lane // 4, lane % 4 * 2 :][:2] for each in matrices]
        np.testing.assert_array_equal(held[lane].view(np.uint16).reshape(8, 2), expected)
    np.testing.assert_array_equal(transposed.view(np.uint16), x.transpose(0, 2, 1))


# From the PTX manual's section on each shape: the (row, k) of a lane's i-th element of A and the k
# of its i-th of B, by its place t in a group of four. Rows are counted from the group's number.
LAYOUTS = {
    ("m16n8k8", 16): (lambda t, i: (8 * (i >= 2), 2 * t + i % 2), lambda t, i: 2 * t + i),
    ("m16n8k16", 16): (
        lambda t, i: (8 * (i in (2, 3, 6, 7)), 2 * t + i % 2 + 8 * (i >= 4)),
        lambda t, i: 2 * t + i % 2 + 8 * (i >= 2),
    ),
    ("m16n8k4", 32): (lambda t, i: (8 * i, t), lambda t, i: t),
    ("m16n8k8", 32): (lambda t, i: (8 * (i % 2), t + 4 * (i >= 2)), lambda t, i: t + 4 * i),
    ("m8n8k4", 64): (lambda t, i: (0, t), lambda t, i: t),
    ("m8n8k16", 8): (lambda t, i: (0, 4 * t + i), lambda t, i: 4 * t + i),
    ("m16n8k16", 8): (lambda t, i: (8 * (i >= 4), 4 * t + i % 4), lambda t, i: 4 * t + i),
    ("m16n8k32", 8): (
        lambda t, i: (8 * (4 <= i < 8 or i >= 12), 4 * t + i % 4 + 16 * (i >= 8)),
        lambda t, i: 4 * t + i % 4 + 16 * (i >= 4),
    ),
    ("m8n8k32", 4): (lambda t, i: (0, 8 * t + i), lambda t, i: 8 * t + i),
    ("m16n8k32", 4): (lambda t, i: (8 * (i >= 8), 8 * t + i % 8), lambda t, i: 8 * t + i),
    ("m16n8k64", 4): (
        lambda t, i: (8 * (8 <= i < 16 or i >= 24), 8 * t + i % 8 + 32 * (i >= 16)),
        lambda t, i: 8 * t + i % 8 + 32 * (i >= 8),
    ),
}
DTYPES = {
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32,
    "f64": np.float64, "s8": np.int8, "u8": np.uint8, "s32": np.int32,
}  # fmt: skip
TYPES = {
    16: ["f32.f16.f16.f32", "f16.f16.f16.f16", "f32.bf16.bf16.f32"],
    32: ["f32.tf32.tf32.f32"],
    64: ["f64.f64.f64.f64"],
    8: ["s32.s8.s8.s32", "s32.u8.s8.s32"],
    4: ["s32.s4.u4.s32"],
}


def registers(elements, name):
    """Each lane's elements as its registers, each in 64 bits."""
    elements = np.array(elements)
    if name in DTYPES:
        data = elements.astype(DTYPES[name])
    else:
        data = np.ascontiguousarray(elements[:, ::2] % 16 + elements[:, 1::2] % 16 * 16, np.uint8)
    return data.view(np.uint64 if name == "f64" else np.uint32).astype(np.uint64)


def test_mma_in_every_shape_and_type(cuda, tmp_path):
    rng, lanes = np.random.default_rng(0), [divmod(lane, 4) for lane in range(32)]
    statements, given, expected = [], [], {}
    for (shape, bits), (in_a, in_b) in LAYOUTS.items():
        m, n, k = map(int, re.findall(r"\d+", shape))
        for types in TYPES[bits]:
            names = types.split(".")
            a, b, c = (
                rng.integers(0 if name[0] == "u" else -7, 8, size)
                for name, size in zip(names[1:], [(m, k), (k, n), (m, n)], strict=True)
            )
            held = [
                [
                    [a[g + in_a(t, i)[0], in_a(t, i)[1]] for i in range(m * k // 32)]
                    for g, t in lanes
                ],
                [[b[in_b(t, i), g] for i in range(k * n // 32)] for g, t in lanes],
                *(
                    [
                        [x[g + 8 * (i >= 2), 2 * t + i % 2] for i in range(m * n // 32)]
                        for g, t in lanes
                    ]
                    for x in (c, a @ b + c)
                ),
            ]
            *inputs, d = map(registers, held, [*names[1:], names[0]])
            counts, number = [each.shape[1] for each in (d, *inputs)], itertools.count()
            vectors = ", ".join(
                "{" + ", ".join(f"%{next(number)}" for _ in range(count)) + "}" for count in counts
            )
            letter, word = ("l", "unsigned long long") if bits == 64 else ("r", "unsigned")
            first, at = sum(x.shape[1] for x in given), sum(x.shape[1] for x in expected.values())
            outputs = ", ".join(f'"={letter}"(*({word}*)&y[{at + i}])' for i in range(counts[0]))
            sources = ", ".join(
                f'"{letter}"(({word})x[{first + i}])' for i in range(sum(counts[1:]))
            )
            opcode = f"mma.sync.aligned.{shape}.row.col.{types}"
            statements.append(f'asm("{opcode} {vectors};" : {outputs} : {sources});')
            given += inputs
            expected[opcode] = d
    x, y = np.hstack(given), np.zeros_like(np.hstack(list(expected.values())))
    path = write(tmp_path, f"""using Word = unsigned long long;
      __global__ void k(const Word* x, Word* y) {{
        x += threadIdx.x * {x.shape[1]}, y += threadIdx.x * {y.shape[1]};
        for (int i = 0; i < {y.shape[1]}; ++i) y[i] = 0;
        {" ".join(statements)}
    }}""")  # fmt: skip
    assert_valid(path)
    (y,) = run(cuda, "k", [x], [y], file=path)
    for opcode, d in expected.items():
        found, y = np.hsplit(y, [d.shape[1]])
        np.testing.assert_array_equal(found, d, opcode)


@pytest.mark.parametrize(
    ("dtype", "m", "k"), [("float32", 16, 8), ("float64", 8, 4), ("int8", 16, 16)]
)
def test_wmma_in_the_other_types(cuda, dtype, m, k):
    a, b, c = (np.random.default_rng(n).integers(-9, 9, (n, m)) for n in (k, k + 1, m))
    c = c.astype("int32" if dtype == "int8" else dtype)
    inputs = [a.astype(dtype), b[:k].astype(dtype), c]
    (sums,) = run(cuda, f"wmma_{dtype}", inputs, [np.zeros_like(c)], file=FILE)
    np.testing.assert_array_equal(sums, c + (a.T @ b[:k]).T)


def check_instructions(cuda, folder, expected, x, y, z):
    """Each sets the 32-bit %0 from %1, %2 and %3. It may use p, q, t and the 16-bit a and b."""
    head = """#define PTX(text) [=] { \\
        unsigned r; \\
        asm volatile("{ .reg .pred p, q; .reg .b16 a, b; .reg .b64 t;\\n\\t" text "; }" \\
                     : "=r"(r) : "r"(x), "r"(y), "r"(z)); \\
        return r; \\
    }()"""
    expected = {f'PTX("{text}")': values for text, values in expected.items()}
    x, y, z = (each.view(np.uint32) for each in (x, y, z))
    assert_all_equal(evaluate(cuda, folder, expected, np.uint32, head, x=x, y=y, z=z), expected)
    assert_valid(next(folder.iterdir()))


def test_integer_instructions(cuda, tmp_path):
    x, y, z = np.random.default_rng(0).integers(0, 2**32, (3, 32)).astype(np.uint32)
    ux, uy, uz = (each.astype(object) for each in (x, y, z))
    sx, sy = (each.view(np.int32).astype(object) for each in (x, y))
    lane = np.arange(32)
    expected = {
        "sub.s32 %0, %1, -3": sx + 3,
        "add.sat.s32 %0, %1, %2": np.clip(sx + sy, -(2**31), 2**31 - 1),
        "mad.hi.s32 %0, %1, %2, %3": (sx * sy >> 32) + uz,
        "mul.wide.u32 t, %1, %2; shr.u64 t, t, 20; cvt.u32.u64 %0, t": ux * uy >> 20,
        "rem.u32 %0, %1, 1000": ux % 1000,
        "min.s32 %0, %1, %2": np.minimum(sx, sy),
        "shr.s32 %0, %1, 40": sx >> 40,
        "shl.b32 %0, %1, 32": 0 * ux,
        "shf.r.wrap.b32 %0, %1, %2, 36": (uy << 32 | ux) >> 4,
        "bfe.s32 %0, %1, 5, 7": (sx >> 5) % 128 - (sx >> 11 & 1) * 128,
        "bfe.u32 %0, %1, 28, 9": ux >> 28,
        "bfi.b32 %0, %1, %2, 8, 4": uy & ~0xF00 | ux % 16 << 8,
        "lop3.b32 %0, %1, %2, %3, (0xf0 & 0xcc) | 0xaa": ux & uy | uz,
        "prmt.b32 %0, %1, %2, 0x7f10": ux & 0xFFFF | (uy >> 31) * 0xFF0000 | uy & 0xFF000000,
        "clz.b32 %0, %1": np.array([32 - each.bit_length() for each in ux]),
        "mov.b32 {a, b}, %1; mov.b32 %0, {b, a}": ux >> 16 | ux << 16,
        "cvt.sat.s8.s32 a, %1; cvt.s32.s16 %0, a": np.clip(sx, -128, 127),
        "dp4a.u32.s32 %0, %1, %2, %3":
            (x.view("u1").astype(int) * y.view("i1")).reshape(-1, 4).sum(1) + uz,
        "setp.lt.s32 p|q, %1, %2; selp.b32 %0, 4, 5, q; @!q mov.b32 %0, %3":
            np.where(sx < sy, uz, 4),
        "mov.u32 %0, %%lanemask_lt": 2 ** lane.astype(object) - 1,
        "shfl.sync.bfly.b32 %0, %1, 3, 31, -1": ux[lane ^ 3],
        "shfl.sync.idx.b32 %0, %1, 2, 0x181f, -1": ux[lane // 8 * 8 + 2],
        "shfl.sync.up.b32 %0|p, %1, 2, 0x1000, -1; @!p mov.b32 %0, 0":
            np.where(lane % 16 < 2, 0, ux[lane - 2]),
        "setp.lt.s32 p, %1, 0; vote.sync.ballot.b32 %0, !p, -1":
            np.full(32, sum(1 << i for i in range(32) if sx[i] >= 0)),
        "bar.sync 0; bar.sync 0, 32; bar.sync 1, 32; redux.sync.min.s32 %0, %1, -1":
            np.full(32, sx.min()),
    }  # fmt: skip
    expected = {text: (values % 2**32).astype(np.uint32) for text, values in expected.items()}
    check_instructions(cuda, tmp_path, expected, x, y, z)


def test_floating_instructions(cuda, tmp_path):
    halves = (np.random.default_rng(0).integers(-400, 400, (3, 64)) / 64).astype(np.float16)
    x, y, z = halves.view(np.float32)  # Each word is both a float and a pair of halves.
    a, b, c = halves.astype(np.float64)
    wide = x.astype(np.float64) * y
    near = wide.astype(np.float32)
    expected = {
        "fma.rn.f16x2 %0, %1, %2, %3": (a * b + c).astype(np.float16),
        "sub.f16x2 %0, %1, %2": (a - b).astype(np.float16),
        "mov.b32 {a, b}, %1; cvt.f32.f16 %0, b": halves[0, 1::2].astype(np.float32),
        "cvt.rn.bf16x2.f32 %0, %1, %2": np.stack([y, x], 1).astype(ml_dtypes.bfloat16).ravel(),
        "cvt.rna.tf32.f32 %0, %1": (x.view(np.uint32) + 2**12) >> 13 << 13,
        "cvt.rmi.s32.f32 %0, %1":
            np.clip(np.floor(x.astype(float)), -(2**31), 2**31 - 1).astype(np.int32),
        "cvt.rni.sat.u8.f32 a, %1; cvt.u32.u8 %0, a": np.clip(np.rint(x), 0, 255).astype(np.int32),
        "mul.rm.f32 %0, %1, %2": np.where(near > wide, np.nextafter(near, -np.inf), near),
        "add.sat.f32 %0, %1, 0f3E800000": np.clip(x + np.float32(0.25), 0, 1),
        "mul.ftz.f32 %0, 1e-40, 1e10": np.zeros_like(x),
        "max.NaN.f32 %0, %1, 2.5": np.maximum(x, np.float32(2.5)),
        "ex2.approx.ftz.f32 %0, 0f40400000": np.full_like(x, 8),
        "setp.geu.f32 p, %1, 0f7FC00000; selp.b32 %0, %1, %2, p": x,
    }  # fmt: skip
    expected = {text: values.view(np.uint32) for text, values in expected.items()}
    check_instructions(cuda, tmp_path, expected, x, y, z)


def test_memory_instructions(cuda, tmp_path):
    path = write(tmp_path, r"""__global__ void k(const int* x, int* y, int* count) {
        __shared__ __align__(16) int tile[32][4];
        const int me = threadIdx.x;
        int4 v;
        if (me == 0) *count = 0;
        asm volatile("{\n .reg .pred p; .reg .u64 wide; .reg .u32 at; .reg .b64 policy;\n"
                     "  createpolicy.fractional.L2::evict_first.b64 policy, 1.0;  // Only a hint.\n"
                     "  cvta.to.shared.u64 wide, %0; cvt.u32.u64 at, wide;\n"
                     "  setp.ne.b32 p, %2, 0;\n"
                     "  cp.async.cg.shared.global.L2::cache_hint [at], [%1], %3, p, policy;\n"
                     "  cp.async.wait_all;\n}"
                     :: "l"(tile[me]), "l"(x + 4 * me), "r"(me % 2), "n"(16) : "memory");
        __syncwarp();
        const unsigned row = __cvta_generic_to_shared(tile);
        asm("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
            : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(row + (16 * me ^ 32)));
        asm("ld.global.nc.L1::no_allocate.s8 %0, [%1+-4];" : "=r"(v.w) : "l"(x + me + 1));
        asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};"
                     :: "l"(y + 4 * me), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
        asm volatile("fence.acq_rel.gpu; red.relaxed.gpu.global.add.s32 [%0], %1;"
                     :: "l"(count), "r"(me));
    }""")  # fmt: skip
    assert_valid(path)
    x = np.arange(-64, 64, dtype=np.int32).reshape(32, 4)
    y, count = run(cuda, "k", [x], [np.zeros_like(x), np.zeros(1, np.int32)], file=path)
    lane = np.arange(32)
    np.testing.assert_array_equal(y[:, :3], (x * (1 - lane % 2)[:, None])[lane ^ 2, :3])
    np.testing.assert_array_equal(y[:, 3], x.ravel()[:32])
    assert count == lane.sum()
