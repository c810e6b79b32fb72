import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import msops as ms
from msops import Tensor, ops
from msops.kernels import memory
from tests.ut.probe import Probe, ProbeKernel, events


def test_a_second_call_only_launches():
    x = Tensor([1.0, 2.0])
    events.clear()
    Probe("first")(x)
    Probe("first")(x)
    assert [e for e in events if e != "reset_resource"] == [
        "infer",
        "init",
        "resize",
        "launch",
        "launch",
    ]


def test_cache_keys_tell_equal_values_of_different_types_apart():
    events.clear()
    for tag in (1, True, 1.0, (1,), (True,), 0.0, -0.0):
        Probe(tag)(Tensor([1.0] * 7))
    assert events.count("resize") == 7


def test_the_cache_is_bounded_and_eviction_resets_kernels():
    events.clear()
    for size in range(1, 1100):
        Probe("many")(np.zeros(size, np.float32))
    assert events.count("reset_resource") > 500


def test_attributes_are_frozen_after_init():
    op = Probe(tag=[1, 2])
    assert op.spec.attrs["tag"] == (1, 2)
    with pytest.raises(AttributeError, match="'tag' is frozen"):
        op.tag = 3
    with pytest.raises(AttributeError, match="'tag' is frozen"):
        op.add_prim_attr("tag", 3)
    assert op.add_prim_attr("primitive_target", "CPU").spec.attrs["primitive_target"] == "CPU"


def test_bad_inputs_name_the_operator():
    with pytest.raises(TypeError, match=r"'Probe', the 'input 0' must be a Tensor .* got list"):
        Probe()([1.0])
    with pytest.raises(TypeError, match=r"'Probe', the inputs must be \(x\), but got 2"):
        Probe()(Tensor(1.0), Tensor(1.0))
    with pytest.raises(TypeError, match=r"'Probe', the dtype .*\(Float32\), but got Int64"):
        Probe()(Tensor(1))


def test_registering_twice_needs_override():
    register = {"backend": "reference", "dtypes": [ms.float32]}

    class Doubling(ms.KernelMod):
        def launch(self, inputs, workspace, outputs):
            outputs[0][...] = inputs[0] * 2

    compiled, x = ms.jit(Probe()), Tensor([1.0])
    assert (Probe()(x).item(), compiled(x).item()) == (1, 1)
    with pytest.raises(ValueError, match="already registered"):
        ms.register_kernel("Probe", **register)(Doubling)
    try:
        ms.register_kernel("Probe", **register, override=True)(Doubling)
        assert (Probe()(x).item(), compiled(x).item()) == (2, 2)
    finally:
        ms.register_kernel("Probe", **register, override=True)(ProbeKernel)
    assert ProbeKernel.get_op_support() == {ms.float32}


def test_an_output_too_large_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"'Pad'.* 4,000,008,000,004 bytes"):
        ops.Pad(((0, 10**6), (0, 10**6)))(Tensor([[1.0]]))


def test_a_pooled_buffer_is_not_reused_while_a_view_lives():
    first = memory.empty((1 << 16,), np.dtype(np.float32))
    view, address = first[5:].reshape(1, -1), memory.address(first)
    assert address % 64 == 0
    del first
    held = memory.empty((1 << 16,), np.dtype(np.float32))
    assert not np.shares_memory(held, view)
    del view
    assert memory.address(memory.empty((1 << 16,), np.dtype(np.float32))) == address


def test_backend_choice_is_checked_and_stays_in_its_thread():
    with (
        pytest.raises(ValueError, match="'name' must be one of 'reference'"),
        ms.use_backend("tpu"),
    ):
        pass

    def backend_used():
        return ms.explain(ops.MaxPool(), np.zeros((1, 1, 2, 2))).steps[0].backend

    with ms.use_backend("reference"), ThreadPoolExecutor(1) as pool:
        assert (backend_used(), pool.submit(backend_used).result()) == ("reference", "cpu")


def _workload():
    rng = np.random.default_rng(0)
    weight = ms.Parameter(rng.standard_normal((8, 4, 3, 3)).astype(np.float32))
    inputs = [Tensor(rng.standard_normal((4, 4, 32, 32)), ms.float32) for _ in range(8)]

    def net(x):
        return ops.max_pool2d(ops.relu(ops.conv2d(x, weight)), 2)

    gradient = ms.grad(net, None, weight)
    functions = [net, gradient, ms.jit(net), ms.jit(gradient)]
    with ms.use_backend("reference"):
        expected = [[net(x), gradient(x)] * 2 for x in inputs]

    def is_right(index):
        pairs = zip(functions, expected[index], strict=True)
        return all(np.allclose(fn(inputs[index]), y, rtol=1e-4, atol=1e-3) for fn, y in pairs)

    return is_right


def test_eight_threads_share_operators_grad_and_one_graph():
    is_right, start = _workload(), threading.Barrier(8)

    def work(index):
        start.wait()
        return all(is_right(index) for _ in range(20))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [True] * 8


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_the_right_results():
    is_right = _workload()
    assert is_right(0)
    child = os.fork()
    if child == 0:
        try:
            os._exit(0 if is_right(1) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("names", [(), (len,), (ops.ReLU,), (("First", "Second"),), ("",)])
@pytest.mark.parametrize("register", [ms.register_infer_shape, ms.register_no_gradient])
def test_registering_needs_operator_names(register, names):
    with pytest.raises(TypeError, match="give its name as a string"):
        register(*names)
