"""The thread pool, `use_cores`, and what happens around a launch."""

import math
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import msops as ms
from msops.kernels.cpu import cores
from tests.ut.cpu.probe import finish, run, start, visit

ALLOWED = cores.allowed_cores()
linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux binds threads to cores")
two_cores = pytest.mark.skipif(
    min(len(ALLOWED), cores.thread_count()) < 2, reason="needs two cores"
)


@pytest.mark.parametrize("chunks", [0, 1, 2, 3, 1000])
def test_each_chunk_runs_once_on_a_worker_in_range(chunks):
    for _ in range(50):
        workers, _ = visit(chunks)
        assert workers <= set(range(min(chunks, cores.thread_count())))


def test_threads_start_only_for_shared_work_and_come_back_after_a_fork():
    run(
        """
        def threads():
            return len(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else None

        before = threads()
        assert visit(1)[0] == {0} and threads() == before
        assert visit(100, 2000)[0] == set(range(5))
        if (child := os.fork()) == 0:
            os._exit(visit(100, 2000)[0] != set(range(5)))
        assert os.waitpid(child, 0)[1] == 0
        assert visit(100, 2000)[0] == set(range(5))
        """,
        MSOPS_NUM_THREADS=5,
    )


def test_a_fork_while_another_thread_holds_the_pool():
    run(
        """
        import threading, time
        visit(2)
        holder = threading.Thread(target=visit, args=(6, 300_000))
        holder.start()
        time.sleep(0.1)
        if (child := os.fork()) == 0:
            os._exit(visit(60, 2000)[0] != {0, 1, 2})
        assert os.waitpid(child, 0)[1] == 0
        """,
        MSOPS_NUM_THREADS=3,
    )


def test_many_threads_launch_at_once():
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(visit, [37] * 800))
    assert all(workers <= set(range(cores.thread_count())) for workers, _ in results)


def test_a_launch_releases_the_gil():
    visit(1)
    launcher, ticks = threading.Thread(target=visit, args=(1, 500_000)), 0
    launcher.start()
    while launcher.is_alive():
        ticks += 1
        time.sleep(0.001)
    assert ticks > 10


def test_ctrl_c_ends_a_run_and_leaves_the_pool_usable():
    process = start(
        """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            visit(8)
            print("started", flush=True)
            while True:
                visit(8, 5000)
        except KeyboardInterrupt:
            print(sorted(visit(60, 2000)[0]))
        """,
        MSOPS_NUM_THREADS=3,
    )
    assert process.stdout.readline() == "started\n"
    time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert finish(process) == "[0, 1, 2]\n"


def test_subnormals_survive_a_library_that_flushes_them():
    torch = pytest.importorskip("torch")
    x = np.full(100_000, 3, np.int32).view(np.float32)
    with ms.use_backend("cpu"):
        torch.set_flush_denormal(True)
        try:
            doubled = ms.ops.add(x, x).asnumpy()
        finally:
            torch.set_flush_denormal(False)
    assert (doubled.view(np.int32) == 6).all()


@linux
@pytest.mark.parametrize("bit", range(min(len(ALLOWED), 3)))
def test_one_bit_runs_on_that_core_alone(bit):
    with ms.use_cores(1 << bit):
        assert visit(20, 200) == ({0}, {ALLOWED[bit]})
        assert cores.allowed_cores() == ALLOWED


@linux
@two_cores
def test_several_bits_share_the_work_and_bits_past_the_last_core_are_ignored():
    with ms.use_cores(1), ms.use_cores(0b11 | 1 << 5000):
        workers, used = visit(100, 2000)
    assert workers == {0, 1}
    assert used <= set(ALLOWED[:2])


@linux
@two_cores
def test_bits_count_the_cores_that_the_process_may_use():
    run(
        f"""
        visit(100, 100)
        os.sched_setaffinity(0, {{{ALLOWED[-1]}}})
        assert visit(20, 200) == ({{0}}, {{{ALLOWED[-1]}}})
        with ms.use_cores(1):
            assert visit(20, 200) == ({{0}}, {{{ALLOWED[-1]}}})
        """,
        MSOPS_NUM_THREADS=None,
        OMP_NUM_THREADS=None,
    )


@two_cores
def test_a_mask_ends_with_its_block_and_stays_in_its_thread():
    with pytest.raises(KeyError), ms.use_cores(1), ThreadPoolExecutor(1) as other:
        assert len(other.submit(visit, 100, 2000).result()[0]) > 1
        raise KeyError
    assert len(visit(100, 2000)[0]) > 1


@pytest.mark.parametrize(
    ("mask", "error"),
    [(0, ValueError), (-1, ValueError), (1 << 5000, ValueError), (1.0, TypeError),
     (True, TypeError), ("1", TypeError)],
    ids=["zero", "negative", "past", "float", "bool", "text"],
)  # fmt: skip
def test_a_bad_mask_is_refused(mask, error):
    with pytest.raises(error, match="For 'use_cores', the 'mask'"), ms.use_cores(mask):
        pass


@pytest.mark.parametrize("given", ["0", "-2", "many", "1.5"])
def test_a_bad_thread_count_is_refused(monkeypatch, given):
    monkeypatch.setenv("MSOPS_NUM_THREADS", given)
    with pytest.raises(ValueError, match=f"'MSOPS_NUM_THREADS' must be .* got '{given}'"):
        cores.thread_count.__wrapped__()


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/\n", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b\n", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "400000 100000"}, 1.5),
        ("3:cpu,cpuacct:/job\n2:memory:/job\n",
         {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 0.5),
        ("3:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)  # fmt: skip
def test_the_tightest_cgroup_quota_counts(tmp_path, membership, files, quota):
    for name, text in {**files, "membership": membership}.items():
        os.makedirs((tmp_path / name).parent, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.cpu_quota(str(tmp_path), str(tmp_path / "membership")) == quota
