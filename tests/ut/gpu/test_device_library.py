"""CUDA's functions give what NVIDIA documents, by exact arithmetic, NumPy or mpmath."""

import itertools
import math
import operator
from fractions import Fraction

import ml_dtypes
import mpmath
import numpy as np
import pytest

from msops.kernels.cpu.toolchain import get_toolchain
from msops.kernels.gpu import nvrtc
from tests.ut.gpu.harness import run
from tests.ut.gpu.snippets import C_TYPES, assert_all_equal, evaluate, write

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

WHOLE = {"rn": round, "rz": math.trunc, "rd": math.floor, "ru": math.ceil}
WORDS = {"int": np.int32, "uint": np.uint32, "ll": np.int64, "ull": np.uint64}
NARROW = {"half": np.float16, "bfloat16": ml_dtypes.bfloat16}
HALF_HEADERS = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>"
EDGES = [
    0.0,
    0.5,
    0.7,
    1.5,
    2.5,
    255.5,
    300,
    4e4,
    7e4,
    2**31,
    3e9,
    2**32,
    1e12,
    2**63,
    1e19,
    2**64,
    1e30,
]
EDGES = np.array([*EDGES, np.inf, *(-np.array(EDGES)), -np.inf, np.nan], float)


def to_integer(x, source, dtype, mode="rz"):
    limits = np.iinfo(dtype)
    if math.isnan(x):
        return (
            (limits.min or 2 ** (limits.bits - 1))
            if source == np.float64 or limits.bits == 64
            else 0
        )
    return min(max(WHOLE[mode](max(min(float(x), 1e30), -1e30)), limits.min), limits.max)


def to_float(exact, dtype, mode="rn"):
    """Rounds a Fraction once."""
    limits = ml_dtypes.finfo(dtype)
    if exact == 0:
        return 0.0
    exponent = abs(exact).numerator.bit_length() - exact.denominator.bit_length()
    exponent -= Fraction(2) ** exponent > abs(exact)
    step = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    result = abs(WHOLE[mode](exact / step) * step)
    if result > float(limits.max):
        result = math.inf if mode in ("rn", "ru" if exact > 0 else "rd") else float(limits.max)
    return math.copysign(result, exact)


def casts_are_exact(cuda):
    """If not, NaN and the narrow integers differ, as the docs say."""
    macros = get_toolchain().macros
    return cuda == "cuda" or ("__x86_64__" in macros and "__clang__" not in macros)


def as_words(values):
    return np.array([int(value) % 2**64 for value in values], np.uint64)


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_casts_and_conversions_to_integers_saturate(cuda, tmp_path, source):
    x, name = EDGES.astype(source), C_TYPES[np.dtype(source).name]
    x = x if casts_are_exact(cuda) else x[:-1]
    expected = {}
    for word, dtype in WORDS.items():
        cast = f"static_cast<{C_TYPES[np.dtype(dtype).name]}>(x)"
        expected[cast] = as_words(to_integer(each, source, dtype) for each in x)
        for mode in WHOLE:
            values = as_words(to_integer(each, source, dtype, mode) for each in x)
            expected[f"__{name}2{word}_{mode}(x)"] = values
    if casts_are_exact(cuda):  # A narrower type keeps the low bits of the 32-bit result.
        expected["(unsigned char)x"] = expected["static_cast<unsigned>(x)"] % 256
    expected["implicit(x)"] = expected["static_cast<int>(x)"]
    expected["looped(x, n)"] = expected["static_cast<unsigned>(x)"] * 3
    expected["either(x, -x, i % 2)"] = as_words(
        to_integer(each if i % 2 else -each, source, np.uint32) for i, each in enumerate(x)
    )
    head = f"""
        __device__ int implicit({name} x) {{ return x; }}
        __device__ __noinline__ long long looped({name} x, int n) {{
          long long sum = 0;
          for (int i = 0; i < min(n, 3); ++i) sum += unsigned(x);
          return sum;
        }}
        __device__ __noinline__ unsigned either({name} x, {name} y, bool first) {{
          const unsigned a = x, b = y;
          return first ? a : b;
        }}"""
    assert_all_equal(evaluate(cuda, tmp_path, expected, np.uint64, head, x=x), expected)


def test_several_casts_in_one_expression(cuda, tmp_path):
    rng = np.random.default_rng(0)
    inputs = {
        name: rng.permutation(EDGES[np.isfinite(EDGES)] * scale).astype(np.float32)
        for name, scale in zip("xyzw", (1, 1.25, 1.75, 2.25), strict=True)
    }
    expected = {}
    for _ in range(24):
        terms, total = [], 0
        for weight, (name, x) in zip((1, 3, 7, 13), inputs.items(), strict=True):
            dtype = rng.choice([*WORDS.values(), *[np.uint8, np.int16] * casts_are_exact(cuda)])
            wide = {np.uint8: np.uint32, np.int16: np.int32}.get(dtype, dtype)
            values = np.array([to_integer(each, np.float32, wide) for each in x], wide)
            total += np.uint64(weight) * values.astype(dtype).astype(np.uint64)
            terms.append(f"{weight}ull * ({C_TYPES[np.dtype(dtype).name]}){name}")
        # A function of its own, or it would share its casts with the other expressions.
        expected[f"apart([=] {{ return {' + '.join(terms)}; }})"] = total
    head = "template <class F> __device__ __noinline__ auto apart(F f) { return f(); }"
    assert_all_equal(evaluate(cuda, tmp_path, expected, np.uint64, head, **inputs), expected)


def test_directed_rounding(cuda, tmp_path):
    rng = np.random.default_rng(0)
    x, y, z = rng.standard_normal((3, 48)) * 10.0 ** rng.integers(-3, 4, (3, 48))
    w = rng.integers(-(2**63), 2**63, 48) >> rng.integers(0, 40, 48)
    formulas = {
        "add_{}(x, y)": lambda x, y, z: x + y,
        "sub_{}(x, y)": lambda x, y, z: x - y,
        "mul_{}(x, y)": lambda x, y, z: x * y,
        "div_{}(x, y)": lambda x, y, z: x / y,
        "rcp_{}(x)": lambda x, y, z: 1 / x,
        "sqrt_{}(fabs(x))": lambda x, y, z: Fraction(math.isqrt(int(abs(x) * 4**200)), 2**200),
        "fma": lambda x, y, z: x * y + z,
    }
    expected = {}
    for mode, (name, dtype) in itertools.product(
        WHOLE, {"float": np.float32, "double": np.float64}.items()
    ):
        rows = [[Fraction(float(dtype(each))) for each in row] for row in zip(x, y, z, strict=True)]
        for call, formula in formulas.items():
            fused = f"__fma{'f' * (name == 'float')}_{mode}(x, y, z)"
            call = fused if call == "fma" else f"__{name[0]}{call.format(mode)}"
            call = call.replace("fabs(x)", f"fabs({name}(x))")
            expected[call] = [to_float(formula(*row), dtype, mode) for row in rows]
        for word in ("ll", "ull") if name == "double" else WORDS:
            exact = [Fraction(int(each)) for each in w.astype(WORDS[word])]
            expected[f"__{word}2{name}_{mode}(w)"] = [to_float(e, dtype, mode) for e in exact]
        expected[f"__double2float_{mode}(x)"] = [to_float(Fraction(e), np.float32, mode) for e in x]
    assert_all_equal(evaluate(cuda, tmp_path, expected, np.float64, x=x, y=y, z=z, w=w), expected)


def test_special_functions(cuda, tmp_path):
    x = np.array([1e-300, 1e-9, 0.01, 0.3, 0.49, 0.51, 0.7, 0.9, 0.999999])
    y = np.array([-20, -3.3, -0.6, 0.2, 1.7, 5.1, 24.9, 25.1, 300.3])
    mp = mpmath
    formulas = {
        "erfinv(-x)": lambda x, y: -mp.erfinv(x),
        "erfcinv(2 * x)": lambda x, y: mp.erfinv(1 - 2 * x),
        "normcdfinv(x)": lambda x, y: mp.sqrt(2) * mp.erfinv(2 * x - 1),
        "normcdf(y)": lambda x, y: mp.ncdf(y),
        "erfcx(y)": lambda x, y: mp.exp(y * y) * mp.erfc(y),
        "cyl_bessel_i0(y)": lambda x, y: mp.besseli(0, y),
        "cyl_bessel_i1(y)": lambda x, y: mp.besseli(1, y),
        "j0(y)": lambda x, y: mp.besselj(0, y),
        "jn(3, y)": lambda x, y: mp.besselj(3, y),
        "y1(x)": lambda x, y: mp.bessely(1, x),
        "exp10(y)": lambda x, y: 10**y,
        "sinpi(y)": lambda x, y: mp.sinpi(y),
        "cospi(y)": lambda x, y: mp.cospi(y),
        "rcbrt(x)": lambda x, y: 1 / mp.cbrt(x),
        "rhypot(x, y)": lambda x, y: 1 / mp.hypot(x, y),
        "rnorm3d(x, y, 2.0)": lambda x, y: 1 / mp.sqrt(x * x + y * y + 4),
        "fdim(y, x)": lambda x, y: max(y - x, 0),
        "ldexp(y, ilogb(y))": lambda x, y: mp.ldexp(y, mp.frexp(y)[1] - 1),
        "parts(y)": lambda x, y: (
            mp.sin(y) + 2 * mp.cos(y) + sum(mp.frexp(y)) + 3 * int(y) + (y - int(y))
        ),
        "llround(y) + lrint(y / 2)": lambda x, y: round(float(y)) + round(float(y) / 2),
    }
    head = """__device__ double parts(double y) {
        double sine, cosine, whole;
        int exponent;
        sincos(y, &sine, &cosine);
        const double fraction = frexp(y, &exponent) + modf(y, &whole);
        return sine + 2 * cosine + fraction + exponent + 3 * whole;
    }"""
    found = evaluate(cuda, tmp_path, formulas, np.float64, head, x=x, y=y)
    for expression, formula in formulas.items():
        with mp.workdps(330 if "inv" in expression else 30):
            expected = [float(formula(mp.mpf(a), mp.mpf(b))) for a, b in zip(x, y, strict=True)]
        np.testing.assert_allclose(found[expression], expected, 1e-13, err_msg=expression)


def test_mathematical_functions_at_their_edges(cuda, tmp_path):
    x = np.array([0.0, -0.0, 1, -1, 2, np.nan], np.float32)
    inf, nan = np.inf, np.nan
    expected = {
        "erfinvf(x)": [0.0, -0.0, inf, -inf, nan, nan],
        "erfcinvf(x) + 0.0f": [inf, inf, 0, nan, -inf, nan],
        "sinpif(x)": [0.0, -0.0, 0.0, -0.0, 0.0, nan],
        "fmaxf(x, -x)": [0.0, 0.0, 1, 1, 2, nan],
        "fminf(x, -x)": [-0.0, -0.0, -1, -1, -2, nan],
        "max(x, 0.5)": [0.5, 0.5, 1, 0.5, 2, 0.5],
        "__saturatef(x)": [0.0, 0.0, 1, 0.0, 1, 0.0],
        "sizeof(pow(x, 2))": [4] * 6,
        "sqrt(__half(x * x))": [0.0, 0.0, 1, 1, 2, nan],
    }
    assert_all_equal(evaluate(cuda, tmp_path, expected, np.float32, HALF_HEADERS, x=x), expected)


@pytest.mark.parametrize("word", NARROW)
def test_half_arithmetic_and_comparisons(cuda, tmp_path, word):
    dtype, rng = NARROW[word], np.random.default_rng(0)
    special = np.array(list(itertools.product([1, -2, np.inf, np.nan], repeat=3))).T
    x, y, z = np.hstack([rng.standard_normal((3, 64)), special]).astype(dtype)
    # The product is a tie, which only an addend far below its last bit breaks.
    x[0], y[0], z[0] = 1.5, 1 + 3 * ml_dtypes.finfo(dtype).eps, ml_dtypes.finfo(dtype).tiny
    a, b, c = (each.astype(np.float64) for each in (x, y, z))

    def exact(formula):
        return np.array([
            to_float(formula(*map(Fraction, row)), dtype) if np.isfinite(row).all()
            else formula(*row)
            for row in zip(a, b, c, strict=True)
        ])  # fmt: skip

    fused, unordered = exact(lambda a, b, c: a * b + c), np.isnan(a) | np.isnan(b)
    single = {
        "__hadd{}(x, y)": exact(lambda a, b, c: a + b),
        "__hsub{}_rn(x, y)": exact(lambda a, b, c: a - b),
        "__hmul{}_sat(x, y)": np.clip(np.nan_to_num(exact(lambda a, b, c: a * b)), 0, 1),
        "__h{}div(x, y)": exact(lambda a, b, c: a / b),
        "__hfma{}(x, y, z)": fused,
        "__hfma{}_relu(x, y, z)": np.maximum(fused, 0),
        "__habs{}(-x)": abs(a),
        "__hmax{}(x, y)": np.fmax(a, b),
        "__hmin{}_nan(x, y)": np.minimum(a, b),
        "__hisnan{}(x)": np.isnan(a),
        "h{}floor(x)": np.floor(a),
        "h{}rint(x)": np.rint(a),
        "h{}sqrt(x)": np.sqrt(a).astype(dtype),
    }
    expected = {"__hisinf(x)": np.where(np.isinf(a), np.sign(a), 0)}
    pair = {name: f"make_{word}2(w, {name})" for name in "xyz"}
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        holds = getattr(operator, name)(a, b)
        single[f"__h{name}{{}}(x, y)"] = holds & ~unordered
        single[f"__h{name}u{{}}(x, y)"] = holds | unordered
        both = holds & getattr(operator, name)(c, a) & ~unordered & ~np.isnan(c)
        expected[f"__hb{name}2(make_{word}2(x, z), make_{word}2(y, x))"] = both
        expected[f"__h{name}u2_mask({pair['x']}, {pair['y']}) >> 16"] = 0xFFFF * (holds | unordered)
    for call, values in single.items():
        name, arguments = call.split("(")
        expected[call.format("")] = values
        arguments = "".join(pair.get(letter, letter) for letter in arguments)
        expected[f"__high2float({name.format(2)}({arguments})"] = values
    found = evaluate(cuda, tmp_path, expected, np.float64, HALF_HEADERS, x=x, y=y, z=z, w=z)
    assert_all_equal(found, expected)


@pytest.mark.parametrize("word", NARROW)
def test_half_conversions(cuda, tmp_path, word):
    dtype, x = NARROW[word], EDGES.astype(np.float32)
    rng = np.random.default_rng(0)
    y = (rng.standard_normal(len(x)) * 10.0 ** rng.integers(-9, 7, len(x))).astype(np.float32)
    w = rng.integers(-(2**63), 2**63, len(x)) >> rng.integers(0, 60, len(x))
    w[0] = 2**60 + 2**52 + 1  # A tie of bfloat16, if it is first rounded to a double.
    expected, narrow = {}, x.astype(dtype).astype(np.float64)
    for mode in WHOLE:
        for name, integer in {**WORDS, "short": np.int16, "ushort": np.uint16}.items():
            values = [to_integer(each, dtype, integer, mode) for each in narrow]
            expected[f"__{word}2{name}_{mode}(h)"] = np.array(values, np.float64)
            values = [to_float(Fraction(int(each)), dtype, mode) for each in w.astype(integer)]
            expected[f"float(__{name}2{word}_{mode}(w))"] = values
        values = [to_float(Fraction(float(each)), dtype, mode) for each in y]
        expected[f"float(__float2{word}_{mode}(y))"] = values
    found = evaluate(
        cuda, tmp_path, expected, np.float64, HALF_HEADERS, h=x.astype(dtype), y=y, w=w
    )
    assert_all_equal(found, expected)


def test_integer_and_simd_intrinsics(cuda, tmp_path):
    rng = np.random.default_rng(0)
    edges = np.array(list(itertools.product([0, 0x80008080, 0x7FFF7F7F, 2**32 - 1], repeat=3))).T
    x, y, z = np.hstack([rng.integers(0, 2**32, (3, 64)), edges]).astype(np.uint32)
    ux, uy, uz = (each.astype(object) for each in (x, y, z))
    sx, sy = (each.view(np.int32).astype(object) for each in (x, y))
    expected = {
        "__mulhi(x, y)": sx * sy >> 32,
        "__mul24(x, y)": ((ux + 2**23) % 2**24 - 2**23) * ((uy + 2**23) % 2**24 - 2**23),
        "__umul24(x, y)": ux % 2**24 * (uy % 2**24),
        "__rhadd(x, y)": (sx + sy + 1) >> 1,
        "__uhadd(x, y)": (ux + uy) >> 1,
        "__sad(x, y, z)": abs(sx - sy) + uz,
        "__brev(x)": np.array([int(f"{each:032b}"[::-1], 2) for each in x]),
        "__funnelshift_l(x, y, z)": (uy << 32 | ux) << uz % 32 >> 32,
        "__funnelshift_rc(x, y, z % 40)": (uy << 32 | ux) >> np.minimum(uz % 40, 32),
        "__byte_perm(x, y, 0x7250)": ux & 0xFF00FF | uy & 0xFF00FF00,
        "__fns(x | 3u << 30, 4, 2)": np.array(
            [[bit for bit in range(4, 32) if (each | 3 << 30) >> bit & 1][1] for each in ux]
        ),
        "__viaddmax_s32_relu(int(x) >> 1, int(y) >> 1, -5)": np.maximum((sx >> 1) + (sy >> 1), 0),
    }
    expected = {name: (values % 2**32).astype(np.uint32) for name, values in expected.items()}
    for count, sign in itertools.product((2, 4), "su"):
        dtype = np.dtype(f"{'i' if sign == 's' else 'u'}{4 // count}")
        a, b, c = (each.view(dtype).astype(np.int64) for each in (x, y, z))
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        items = {
            f"__vadd{count}(x, y)": a + b,
            f"__vsub{sign}s{count}(x, y)": np.clip(a - b, low, high),
            f"__vavg{sign}{count}(x, y)": np.sign(a + b) * ((abs(a + b) + 1) // 2),
            f"__vabsdiff{sign}{count}(x, y)": abs(a - b),
            f"__vmin{sign}{count}(x, y)": np.minimum(a, b),
            f"__vcmpge{sign}{count}(x, y)": -1 * (a >= b),
            f"__vsetlt{sign}{count}(x, y)": a < b,
        }
        if sign == "s":
            items[f"__vabsss{count}(x)"] = np.minimum(abs(a), high)
        if count == 2:
            items[f"__vimax3_{sign}16x2(x, y, z)"] = np.max([a, b, c], 0)
        expected |= {name: values.astype(dtype).view(np.uint32) for name, values in items.items()}
        expected[f"__vsad{sign}{count}(x, y)"] = abs(a - b).reshape(-1, count).sum(1)
        cast = "int" if sign == "s" else "unsigned"
        call = f"{'__dp4a' if count == 4 else '__dp2a_hi'}({cast}(x), {cast}(y), {cast}(z))"
        upper = y.view(f"{dtype.kind}1").reshape(-1, 4)[:, -count:]
        expected[call] = ((a.reshape(-1, count) * upper).sum(1) + z) % 2**32
    assert_all_equal(evaluate(cuda, tmp_path, expected, np.uint32, x=x, y=y, z=z), expected)


def test_warp_matches_and_reductions(cuda, tmp_path):
    x = np.random.default_rng(0).integers(-3, 4, 32).astype(np.int32)
    halves = np.repeat(x.reshape(2, 16), 16, 0)
    mine = "0xffffu << (i & 16)"
    expected = {
        "__match_any_sync(~0u, x)": [sum(1 << i for i in range(32) if x[i] == own) for own in x],
        "same(i / 16)": [0] * 32,
        "same(7)": [2**32] * 32,
        f"__uni_sync({mine}, i < 20)": [1] * 16 + [0] * 16,
        f"__reduce_add_sync({mine}, x)": halves.sum(1),
        f"__reduce_min_sync({mine}, x)": halves.min(1),
        f"__reduce_max_sync({mine}, unsigned(x))": halves.astype(np.uint32).max(1),
        f"__reduce_xor_sync({mine}, x)": np.bitwise_xor.reduce(halves.astype(np.uint32), 1),
    }
    head = """__device__ long long same(int x) {
        int all;
        const long long mask = __match_all_sync(~0u, x, &all);
        return mask + all;
    }"""
    assert_all_equal(evaluate(cuda, tmp_path, expected, np.int64, head, x=x), expected)


def test_atomics(cuda, tmp_path):
    path = write(tmp_path, """#include <cuda_fp16.h>
        __global__ void k(unsigned* counts, __half* sums) {
          if (threadIdx.x < 4) counts[threadIdx.x] = 0;
          if (threadIdx.x < 2) sums[threadIdx.x] = 0;
          __syncthreads();
          atomicDec(counts, 9u);
          atomicInc_block(counts + 1, 9u);
          atomicMax_system(counts + 2, threadIdx.x * 7 % 32);
          atomicCAS(counts + 3, 0u, 5u);
          atomicAdd(reinterpret_cast<__half2*>(sums), __floats2half2_rn(1, -0.5f));
        }""")  # fmt: skip
    counts, sums = run(cuda, "k", [], [np.zeros(4, np.uint32), np.zeros(2, np.float16)], file=path)
    assert (counts.tolist(), sums.tolist()) == ([-32 % 10, 32 % 10, 31, 5], [32, -16])


def test_cooperative_groups(cuda, tmp_path):
    path = write(tmp_path, """#include <cooperative_groups.h>
        #include <cooperative_groups/memcpy_async.h>
        #include <cooperative_groups/reduce.h>
        #include <cooperative_groups/scan.h>
        namespace cg = cooperative_groups;
        __device__ int total(cg::thread_group group, int* scratch, int mine) {
          scratch[group.thread_rank()] = mine;
          group.sync();
          int sum = 0;
          for (int i = 0; i < group.size(); ++i) sum += scratch[i];
          cg::sync(group);
          return sum;
        }
        __global__ void k(const int* x, int* out) {
          __shared__ __align__(16) int staged[64], scratch[64];
          const cg::thread_block block = cg::this_thread_block();
          cg::memcpy_async(block, staged, x, sizeof staged);
          cg::wait(block);
          const int me = block.thread_rank(), mine = staged[me];
          const cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
          const auto tile = cg::tiled_partition<8>(warp);
          int* row = out + 11 * cg::this_grid().thread_rank();
          row[0] = cg::reduce(tile, mine, cg::plus<int>());
          row[1] = cg::reduce(warp, float(mine), cg::greater<float>());
          row[2] = cg::exclusive_scan(tile, mine);
          row[3] = tile.shfl_down(make_int3(0, 0, mine), 3).z;
          row[4] = tile.ballot(mine > 0);
          row[5] = 10 * warp.meta_group_rank() + tile.meta_group_rank();
          row[6] = total(block, scratch, mine);
          row[7] = total(cg::tiled_partition(block, 16), scratch + me / 16 * 16, mine);
          const cg::coalesced_group third = cg::labeled_partition(warp, me % 3);
          row[8] = cg::reduce(third, mine, cg::plus<int>());
          row[9] = third.thread_rank();
          row[10] = tile.shfl_xor(mine, 5);
        }""")  # fmt: skip
    x = np.random.default_rng(0).integers(-50, 50, 64).astype(np.int32)
    (out,) = run(cuda, "k", [x], [np.zeros((64, 11), np.int32)], block=(16, 4), file=path)
    for me, row in enumerate(out.tolist()):
        tile, warp = x[me // 8 * 8 :][:8], x[me // 32 * 32 :][:32]
        third = [i for i in range(64) if i // 32 == me // 32 and i % 3 == me % 3]
        assert row == [
            tile.sum(), warp.max(), tile[: me % 8].sum(), x[me + 3 * (me % 8 < 5)],
            sum(1 << i for i in range(8) if tile[i] > 0), me // 32 * 10 + me % 32 // 8, x.sum(),
            x[me // 16 * 16 :][:16].sum(), x[third].sum(), third.index(me), x[me ^ 5],
        ]  # fmt: skip


def test_complex_numbers(cuda, tmp_path):
    x, y = np.random.default_rng(0).standard_normal((2, 32))
    z, w = x + 1j * y, y - 2j
    formulas = {
        "z * w - 2.0 / z + conj(w) * x": z * w - 2 / z + w.conj() * x,
        "(Z(z) /= w) += 1": z / w + 1,
        "exp(z) + sqrt(w) + thrust::polar(2.0, y)": np.exp(z) + np.sqrt(w) + 2 * np.exp(1j * y),
        "pow(z, w) + pow(z, 2.0) + log(z) + atanh(w)": z**w + z**2 + np.log(z) + np.arctanh(w),
        "Z(abs(z) + norm(w), arg(z))": abs(z) + abs(w) ** 2 + 1j * np.angle(z),
        "max(z, w)": np.maximum(z, w),
        "from(cuCdiv(cuCfma(to(z), to(w), to(z)), cuConj(to(w))))": (z * w + z) / w.conj(),
    }
    head = """#include <cuComplex.h>
        #include <cupy/complex.cuh>
        using Z = complex<double>;
        __device__ cuDoubleComplex to(Z a) { return make_cuDoubleComplex(a.real(), a.imag()); }
        __device__ Z from(cuDoubleComplex a) { return Z(cuCreal(a), cuCimag(a)); }
        #define z Z(x, y)
        #define w Z(y, -2)"""
    parts = {
        f"{part}({each})": getattr(np, part)(values)
        for each, values in formulas.items()
        for part in ("real", "imag")
    }
    found = evaluate(cuda, tmp_path, parts, np.float64, head, x=x, y=y)
    for expression, values in parts.items():
        np.testing.assert_allclose(found[expression], values, 1e-12, 1e-13, err_msg=expression)


def test_cupys_float16(cuda, tmp_path):
    x = np.array([-2.5, -0.0, 1 / 3, 2049], np.float16)
    expected = {
        "float16(x) += 1": x + np.float16(1),
        "max(float16(x), float16(0.25f)) * 2": 2 * np.maximum(x, 0.25),
        "nextafter(float16(x), float16(1))": np.nextafter(x, np.float16(1)),
        "signbit(float16(x)) != 0": np.signbit(x),
    }
    head = "#include <cupy/carray.cuh>\n#include <cupy/float16.cuh>"
    assert_all_equal(evaluate(cuda, tmp_path, expected, np.float32, head, x=x), expected)
    assert nvrtc.build(next(tmp_path.iterdir()), "k", 90)
