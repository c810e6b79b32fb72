"""The profile's counts, on kernels whose answers are known."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import msops as ms
from msops.cli import main
from msops.kernels import profile_launches
from msops.kernels.gpu.occupancy import Resources
from msops.kernels.gpu.simulator import trace
from tests.ut.gpu.harness import line_of, run


def profiled(name, x, y, *extra, **plan):
    with profile_launches() as launches:
        run("cuda-sim", name, [x], [y], *extra, file="counted.cu", **plan)
    (launch,) = launches
    return launch


def at(launch, comment):
    number = int(line_of("counted.cu", comment).rpartition(":")[2])
    return launch.within("counted.cu", number, number)


def transposed(pad):
    x = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    y = np.empty_like(x)
    launch = profiled("transpose", x, y, 64, template=[pad], grid=(2, 2), block=(32, 8))
    np.testing.assert_array_equal(y, x.T)
    return launch


@pytest.mark.parametrize(("pad", "passes"), [(0, 32), (1, 1), (2, 2), (4, 4)])
def test_a_transpose_with_and_without_padding(pad, passes):
    launch = transposed(pad)
    rows, columns, requests = at(launch, "by rows"), at(launch, "by columns"), 64 * 64 // 32
    assert (rows.shared_requests, rows.bank_conflicts) == (requests, 0)
    assert (columns.shared_requests, columns.bank_conflicts) == (requests, requests * (passes - 1))
    assert rows[:3] == columns[3:6] == (requests, 4 * requests, 4 * requests)
    assert launch.total.divergent_branches == 0 and launch.total.active_lanes == 32
    assert {str(line): counts for line, counts in launch.lines.items()}[
        line_of("counted.cu", "by columns")
    ] == columns


def test_registers_and_occupancy_come_from_nvrtc():
    launch = transposed(1)
    assert 0 < launch.resources.registers <= 32
    assert launch.resources[1:] == (0, 0, 32 * 33 * 4)
    assert launch.occupancy == (8, 1.0, "warps")


def test_a_long_launch_is_counted_in_part(monkeypatch):
    monkeypatch.setattr(trace, "WANTED_EVENTS", 2000)
    launch = transposed(1)
    assert launch.counted_blocks == 1 and launch.total.load_requests == 32


@pytest.mark.parametrize(
    ("item", "size", "first", "step", "counts"),
    [
        ("float", 4, 0, 1, (1, 4, 4)),
        ("float", 4, 1, 1, (1, 4, 5)),
        ("float", 4, 0, 2, (1, 4, 8)),
        ("float", 4, 0, 32, (1, 4, 32)),
        ("float", 4, 3, 0, (1, 1, 1)),
        ("float", 4, 31, -1, (1, 4, 4)),
        ("char", 1, 0, 1, (1, 1, 1)),
        ("float4", 16, 0, 1, (1, 16, 16)),
        ("float4", 16, 0, 2, (1, 16, 32)),
        ("float3", 12, 0, 1, (3, 12, 36)),
    ],
)
def test_sectors(item, size, first, step, counts):
    # NumPy aligns to 16 bytes only, where a device aligns to 256.
    x = np.zeros(4200, np.uint8)
    x = x[(16 - x.ctypes.data) % 32 :]
    launch = profiled("gather", x, np.empty(32 * size, np.uint8), first, step, template=[item])
    assert launch.total[:3] == counts


def test_a_vector_is_one_load_though_its_parts_are_used_one_by_one():
    launch = profiled("sums_a_vector", np.ones(256, np.float32), np.empty(32, np.float32))
    assert launch.total[:6] == (2, 32, 32, 1, 4, 4)


LANES = np.arange(32)


@pytest.mark.parametrize(
    ("item", "where", "conflicts"),
    [
        ("Word", LANES, 0),
        ("Word", LANES * 0, 0),
        ("Word", LANES * 2, 1),
        ("Word", LANES * 3, 0),
        ("Word", LANES % 3 * 32, 2),
        ("Short", LANES, 0),
        ("Short", LANES * 4, 1),
        ("int2", LANES, 0),
        ("int2", LANES * 2, 2),
        ("int2", LANES % 16 + LANES // 16 * 64, 0),
        # The rows of four 8 x 8 matrices, as ldmatrix reads them: 128 bytes apart, then padded by
        # 16 bytes, then swizzled.
        ("int4", LANES * 8, 4 * 7),
        ("int4", LANES * 9, 0),
        ("int4", LANES * 8 + LANES % 8, 0),
    ],
)
def test_bank_conflicts(item, where, conflicts):
    launch = profiled("banks", where.astype(np.int32), np.empty(32, np.int32), template=[item])
    assert at(launch, "lookup")[6:8] == (1, conflicts)
    assert launch.total.bank_conflicts == conflicts


def test_ldmatrix_and_cp_async():
    a, b = np.ones((32, 64), np.float16), np.ones((64, 16), np.float16)
    with profile_launches() as launches:
        run(
            "cuda-sim", "pipelined", [a, b], [np.empty((32, 16), np.float32)], 64, 64,
            block=64, shared_bytes=3 * 32 * 16 * 2, file="tensor_cores.cu",
        )  # fmt: skip
    counts = {str(line): counts for line, counts in launches[0].lines.items()}
    # Two warps take four steps. The eight rows of each of four matrices are 32 bytes apart.
    stage = counts[line_of("tensor_cores.cu", "reads a stage")]
    assert (stage.shared_requests, stage.bank_conflicts, stage.divergent_branches) == (8, 8 * 4, 0)
    (copies,) = (each for each in counts.values() if each.load_requests)
    assert copies[:3] == (12, (a.nbytes + b.nbytes) // 32, (a.nbytes + b.nbytes) // 32)
    assert (copies.shared_requests, copies.bank_conflicts) == (12, 0)


def test_atomics_on_one_word_take_turns():
    launch = profiled("histogram", LANES.astype(np.int32) // 8, np.empty(32, np.int32))
    assert at(launch, "counts")[6:8] == (1, 7)


def test_lanes_that_part_in_a_loop_join_again_in_each_round():
    launch = profiled("takes_turns", np.ones(256, np.float32), np.empty(32, np.float32), 8)
    assert at(launch, "whose turn").divergent_branches == launch.total.divergent_branches == 8
    own, every = at(launch, "own turn"), at(launch, "every turn")
    assert (own[:3], own.active_lanes) == ((8, 8, 8), 8)
    assert (every[:3], every.active_lanes) == ((8, 32, 32), 32)
    assert at(launch, "after the turns")[3:6] == (1, 4, 4)


def test_lanes_join_after_loops_of_different_lengths_and_after_a_return():
    launch = profiled("ragged", np.ones(256, np.float32), np.empty(24, np.float32), 3)
    assert at(launch, "inner")[:3] == (3 * 2, 3 * 6, 3 * 6)
    assert at(launch, "outer")[:3] == (3, 12, 12)
    assert at(launch, "survivors")[3:6] == (1, 3, 3)
    assert launch.total.divergent_branches == 3 + 2
    with pytest.raises(ValueError, match=r"'ragged' ran, but got lines 1 to 3 of 'counted.cu'"):
        launch.within("counted.cu", 1, 3)


@pytest.mark.parametrize(
    ("registers", "shared", "threads", "occupancy", "most_threads"),
    [
        (32, 0, 256, (8, 1.0, "warps"), 1024),
        (16, 0, 32, (32, 0.5, "blocks"), 1024),
        (33, 0, 256, (6, 0.75, "registers"), 1024),
        (65, 0, 1024, (0, 0.0, "registers"), 896),
        (94, 0, 256, (2, 0.25, "registers"), 640),
        (255, 0, 128, (2, 0.125, "registers"), 256),
        (32, 48 * 1024, 128, (4, 0.25, "shared memory"), 1024),
        (32, 114 * 1024, 1024, (1, 0.5, "shared memory"), 1024),
    ],
)
def test_occupancy(registers, shared, threads, occupancy, most_threads):
    resources = Resources(registers, 0, 0, 0)
    assert resources.occupancy(threads, shared) == occupancy
    assert resources.most_threads == most_threads


def test_the_command_shows_an_operator(capsys):
    assert main(["profile", "BartlettWindow", "--elements", "1024"]) == 0
    text = capsys.readouterr().out
    assert "window.cu:" in text and "128 / 128" in text and "registers, 0 bytes spilled" in text
    assert "These are counts, not times." in text


def test_the_command_gives_json_for_a_call(capsys):
    assert main(["profile", "relu", "64x64", "--json"]) == 0
    (launch,) = json.loads(capsys.readouterr().out)["launches"]
    assert launch["total"]["load_sectors_fetched"] == 64 * 64 * 4 // 32
    assert sum(line["store_sectors_used"] for line in launch["lines"]) == 64 * 64 * 4 // 32
    assert launch["resources"]["spilled_bytes"] == 0 and launch["occupancy"]["blocks"] > 0


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["reshape", "4x4", "(16,)"], "launched no CUDA kernel"),
        (["relu", "?x4"], "sizes are known"),
        (["Rellu"], "Did you mean ReLU"),
    ],
)
def test_the_command_says_why_there_is_no_profile(capsys, words, error):
    assert main(["profile", *words]) == 2
    assert error in capsys.readouterr().err


def test_the_command_runs_a_cupy_script(tmp_path):
    script = tmp_path / "strided.py"
    script.write_text('''import cupy
code = """extern "C" __global__ void k(float* y) {
  atomicAdd(y + 8 * threadIdx.x, 1);
}"""
cupy.RawKernel(code, "k")((1,), (32,), (cupy.zeros(256, "f"),))
print("done")
''')
    command = [sys.executable, "-m", "msops", "profile", str(script), "--json"]
    done = subprocess.run(
        command, capture_output=True, check=True, cwd=Path(ms.__file__).parents[1]
    )
    (launch,) = json.loads(done.stdout)["launches"]
    (line,) = (line for line in launch["lines"] if line["store_requests"])
    assert (line["file"], line["line"]) == (str(script.resolve()), 3)
    assert (line["store_sectors_used"], line["store_sectors_fetched"]) == (4, 32)
