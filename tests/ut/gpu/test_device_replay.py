"""A graph's replay on a GPU: arguments packed once, an arena for each stream, and no waiting."""

import threading

import numpy as np
import pytest

import msops as ms
from msops import nn, ops
from msops.kernels import CudaKernel, replayable
from msops.kernels.gpu.arguments import Signature

X = np.arange(24, dtype=np.float32).reshape(4, 6)


def chain(x, y):
    """Four launches, of which the middle two touch only the arena."""
    return ops.softmax(ops.log_softmax(ops.softmax(x - y, 0) * 3, 1), 0).sum(1)


def expected(fn, *inputs):
    with ms.use_backend("reference"):
        return fn(*map(ms.Tensor, inputs)).asnumpy()


def kinds(log, *wanted):
    return [event.what for event in log if event.kind in wanted]


def test_arguments_are_packed_once(cupy, monkeypatch):
    compiled, x = ms.jit(chain), cupy.asarray(X)
    compiled(x, x)  # That its inputs were one array must not be remembered.
    monkeypatch.setattr(Signature, "pack", None)
    for y in (X[::-1] / 4, X * X / 50):
        actual = compiled(x, cupy.asarray(y.copy())).asnumpy()
        np.testing.assert_allclose(actual, expected(chain, X, y), rtol=1e-5)


def test_a_misaligned_input_is_copied_by_a_kernel(cupy, log):
    compiled, x, flat = ms.jit(chain), cupy.asarray(X), cupy.asarray(np.append(X[0, :1], X / 2))
    compiled(x, x)
    log.clear()
    y = compiled(x, flat[1:].reshape(X.shape))
    assert kinds(log, "compute", "read") == []
    np.testing.assert_allclose(y.asnumpy(), expected(chain, X, X / 2), rtol=1e-5)


def test_each_stream_keeps_an_arena(cupy, log):
    compiled, x = ms.jit(chain), cupy.asarray(X)
    arena = ms.explain(compiled, x, x).arena_size
    one, other, allocated = cupy.cuda.Stream(), cupy.cuda.Stream(), []

    def replay(stream):
        with stream:
            log.clear()
            compiled(x, x)
            allocated.append(arena in kinds(log, "allocate"))

    for stream in (one, one, other, one, other, cupy.cuda.Stream.ptds, cupy.cuda.Stream.ptds):
        replay(stream)
    thread = threading.Thread(target=replay, args=[cupy.cuda.Stream.ptds])  # Another stream.
    thread.start()
    thread.join()
    assert allocated == [True, False, True, False, False, True, False, True]


def test_parameters_swap_and_results_keep_their_values(any_cupy):
    a, b = ms.Parameter(any_cupy.asarray(X)), ms.Parameter(any_cupy.asarray(-X))
    written = [ms.Parameter(np.zeros(n * 997, np.int8)) for n in range(30)]

    @ms.jit
    def swap(count):
        old_a, old_b = a.value(), b.value()
        ops.assign(a, old_b)
        ops.assign(b, new := old_a + 1)
        for each in written:
            ops.assign(each, ops.broadcast_to(count, each.shape))
        return old_a, new

    first, _ = (swap(ms.Tensor(count, ms.int8)) for count in (1, 2))
    assert [x.tolist() for x in (*first, a, b)] == [y.tolist() for y in (X, X + 1, X + 1, 1 - X)]
    assert all((each.asnumpy() == 2).all() for each in written)


INDICES = np.array([[0, 1], [3, 2]])
# Each takes X and indices, of which 0 to 3 are in range.
CHECKED = {
    "gather": lambda x, i: ops.gather(x, i, 0),
    "gradient": lambda x, i: ms.grad(lambda x: ops.gather_elements(x, 0, i).sum())(x),
    "index": lambda x, i: x[i, i[0] * 0],
    "label": lambda x, i: ops.SparseSoftmaxCrossEntropyWithLogits()(x, i.reshape(-1)),
    "unpool": lambda x, i: ops.max_unpool2d(x[None, None, :2, :2], i[None, None], 2),
}


@pytest.mark.parametrize("name", CHECKED)
def test_a_bad_index_raises_at_the_next_read(any_cupy, name):
    fn, x, bad = CHECKED[name], any_cupy.asarray(X), np.where(INDICES == 3, 77, INDICES)
    with pytest.raises((RuntimeError, IndexError), match="77") as at_once:
        fn(ms.Tensor(x), ms.Tensor(bad))
    compiled, indices = ms.jit(fn, fullgraph=True), any_cupy.asarray(bad)
    result = compiled(x, indices)
    indices.fill(0)
    compiled(x, indices)  # A later success hides nothing.
    with pytest.raises(at_once.type) as later:
        result.asnumpy()
    assert str(later.value) == str(at_once.value)
    np.testing.assert_allclose(compiled(x, INDICES).asnumpy(), expected(fn, X, INDICES), rtol=1e-6)


@pytest.mark.parametrize("name", CHECKED)
def test_a_check_does_not_wait(cupy, log, name):
    compiled = ms.jit(CHECKED[name])
    for _ in range(2):
        log.clear()
        result = compiled(cupy.asarray(X), cupy.asarray(INDICES))
    assert kinds(log, "read", "synchronize", "compute") == []
    result.asnumpy()
    log.clear()
    result.asnumpy()
    assert len(log) == 1


def on_the_cpu(y):
    with ms.use_backend("cpu"):
        return y + 1


@pytest.mark.parametrize(
    "read", [str, np.asarray, ms.Tensor.tolist, on_the_cpu, lambda y: y.__cuda_array_interface__]
)
def test_every_way_out_is_checked(cupy, read):
    with cupy.cuda.Device(1), cupy.cuda.Stream():
        y = ms.jit(CHECKED["gather"])(cupy.asarray(X), cupy.asarray(INDICES + 1))
    with pytest.raises(RuntimeError, match="but got 4"):
        read(y)


def test_no_parameter_changes_between_a_bad_label_and_its_error(any_cupy):
    net = nn.Dense(6, 3)
    loss = nn.WithLossCell(net, nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean"))
    step = ms.jit(nn.TrainOneStepCell(loss, nn.Adam(net.trainable_params())))
    x, good = any_cupy.asarray(X), np.array([0, 1, 2, 0])
    step(x, good)
    before = [p.tolist() for p in step.get_parameters()]
    step(x, good - 1)
    last = step(x, good)
    with pytest.raises(RuntimeError, match=r"'labels' must be in the range \[0, 3\), but got -1"):
        last.item()
    assert [p.tolist() for p in step.get_parameters()] == before
    step(x, good)
    assert step.optimizer.global_step.item() == 2


def test_cuda_graphs_are_captured_once_and_follow_their_inputs(cupy, log):
    def longer(x, y):
        return chain(ops.softmax(x, 0), y)

    compiled, x = ms.jit(longer), cupy.asarray(X)
    compiled(x, x)
    assert kinds(log, "graph") == []
    ms.set_context(cuda_graphs=True)
    for y in (X / 4, -X):
        log.clear()
        actual = compiled(x, cupy.asarray(y))
        assert len(kinds(log, "graph")) == 1 and len(kinds(log, "launch")) == 3
        np.testing.assert_allclose(actual.asnumpy(), expected(longer, X, y), rtol=1e-5)


def test_a_caller_may_capture_a_whole_replay(any_cupy):
    compiled = ms.jit(lambda x, i: ops.softmax(ops.gather(x, i, 0)))
    with any_cupy.cuda.Stream(non_blocking=True) as stream:
        x, indices = any_cupy.asarray(X), any_cupy.asarray(INDICES)
        first = compiled(x, indices).tolist()
        stream.begin_capture()
        y = compiled(x, indices)
        graph = stream.end_capture()
        graph.launch()
        assert y.tolist() == first
        indices.fill(9)
        graph.launch()
        with pytest.raises(RuntimeError, match="but got 9"):
            y.tolist()


def test_a_capture_holds_no_wait_for_an_earlier_upload(cupy):
    x = cupy.asarray(X)
    executor = ms.prepare(ops.Neg(), x)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        y = executor.run()
        stream.end_capture().launch()
    assert y.tolist() == (-X).tolist()


def plugin(name, tmp_path, launch):
    source = tmp_path / "add.cu"
    source.write_text("__global__ void add(const float* x, float* y, int n) { y[0] = x[0] + n; }")
    ms.register_infer_shape(name)(lambda op, x: (1,))
    ms.register_infer_type(name)(lambda op, x: x.dtype)

    def resize(self, inputs, outputs):
        self.add = self.plan("add", grid=1, block=1)

    kind = type(name, (CudaKernel,), {"file": source, "resize": resize, "launch": launch})
    ms.register_kernel(name, backend="cuda", dtypes=[ms.float32])(kind)
    return ms.jit(lambda x: ms.call(ms.OpSpec(name), x))


@pytest.mark.parametrize("mark, last", [(replayable, 7), (lambda launch: launch, 9)])
def test_only_a_marked_launch_is_run_once(cupy, tmp_path, mark, last):
    calls = []

    def launch(self, inputs, workspace, outputs):
        calls.append(None)
        self.add(inputs[0][1:].reshape(-1), outputs[0], len(calls))

    compiled = plugin(f"CountsItsLaunches{last}", tmp_path, mark(launch))
    assert [compiled(cupy.asarray(X)).item() for _ in range(3)][::2] == [7, last]


def test_a_marked_launch_that_computes_is_refused(cupy, tmp_path):
    compiled = plugin("ReadsItsInput", tmp_path, replayable(lambda self, x, *rest: x[0].max()))
    with pytest.raises(TypeError, match=r"marked `replayable` may only .* uses 'max'"):
        compiled(cupy.asarray(X))
