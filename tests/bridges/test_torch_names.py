"""PyTorch's disk cache, export files and pickles all go by a wrapped operator's name."""

import copy
import functools
import pickle
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

import msops as ms
from msops import ops
from tests.bridges import plugin
from tests.ut.cpu.probe import run

torch = pytest.importorskip("torch")
F = torch.nn.functional

from msops.bridges.torch import wrap  # noqa: E402
from msops.bridges.torch.fingerprint import fingerprint  # noqa: E402

X = torch.arange(32.0).reshape(1, 2, 4, 4)

# Each defines `f`, and computes something else when its # is another number.
DEFINITIONS = {
    "an attribute": "f = ops.MaxPool(#)",
    "a Cell": "f = ms.nn.SequentialCell(ms.nn.MaxPool2d(#))",
    "a gradient": "f = ms.grad(lambda x: x * #)",
    "a graph": "f = ms.jit(lambda x: x * #)",
    "a batch": "f = ms.vmap(lambda x: x * #)",
    "a constant": "f = lambda x: x * #",
    "a nested constant": "f = lambda x: (lambda: x * #)()",
    "a default": "def f(x, k=#): return x * k",
    "a keyword default": "def f(x, *, k=#): return x * k",
    "a global": "k = #\nf = lambda x: x * k",
    "a closure": "f = (lambda k: lambda x: x * k)(#)",
    "swapped closures": "f = (lambda a, b: lambda x: x * a + b)(#, 8 - #)",
    "a helper": "def g(x): return g(x) if x is None else x * #\nf = lambda x: g(x)",
    "a cached helper": "g = functools.cache(lambda: #)\nf = lambda x: x * g()",
    "a held operator": "p = {'a': [ops.MaxPool(#)]}\nf = lambda x: p['a'][0](x)",
    "a set": "s = {'a', 'b', 'c#'}\nf = lambda x: x * ('c3' in s)",
    "a setting": "c = SimpleNamespace(k=#, log=object())\nf = lambda x: x * c.k",
    "getattr": "c, name = SimpleNamespace(k=#), 'k'\nf = lambda x: x * getattr(c, name)",
    "a partial": "f = functools.partial(ops.max_pool2d, kernel_size=#)",
    "a long array": "a = np.ones(5000); a[2500] = #\nf = lambda x: x * a.sum()",
    "a tensor": "t = ms.Tensor([#.0])\nf = lambda x: x * t",
    "a class's attribute": "class C:\n k = #\n def __call__(s, x): return x * s.k\nf = C()",
    "a slot": "class C:\n __slots__ = 'k',\n def f(s, x): return x * s.k\nc = C(); c.k=#; f = c.f",
    "a layer": "m = torch.nn.Module(); m.p = torch.nn.MaxPool2d(#)\nf = lambda x: x * m.p.stride",
    "a bind": "class P(ops.Primitive):\n def bind(s, x): return s.spec, [x * #]\nf = P('Neg')",
    "a record": "ms.register_elementwise('NamedRecord', numpy=np.abs, expression='x * #', "
    "override=True)\nf = ops.Primitive('NamedRecord')",
    "a composite": "ms.register_composite('NamedComposite', override=True)(lambda op, x: x * #)\n"
    "f = lambda x: ms.call(ms.OpSpec('NamedComposite'), x)",
}


def defined(source, number):
    scope = {**globals(), "ms": ms, "np": np, "functools": functools}
    exec(source.replace("#", str(number)), scope)
    return scope["f"]


@pytest.mark.parametrize("source", DEFINITIONS.values(), ids=DEFINITIONS)
def test_the_name_follows_from_what_is_computed(source):
    first, other, again = (fingerprint(defined(source, n)).digest for n in (3, 5, 3))
    assert first == again != other
    assert first in wrap(defined(source, 3)).name()


def test_the_name_follows_a_plugins_kernel_and_its_headers(tmp_path):
    ms.register_composite("NamedKernel")(lambda op, x: x)

    def name(folder, header):
        folder.mkdir(exist_ok=True)
        (folder / "kernel.cpp").write_text('#include "body.h"\n')
        (folder / "body.h").write_text(header)
        kernel = type("Kernel", (ms.kernels.CpuKernel,), {"file": "kernel.cpp"})
        kernel.__module__, kernel._folder = __name__, folder
        ms.register_kernel("NamedKernel", backend="cpu", dtypes=ms.FLOATS, override=True)(kernel)
        return wrap(ops.Primitive("NamedKernel")).name()

    assert name(tmp_path, "1") == name(tmp_path / "moved", "1") != name(tmp_path, "2")


def test_equal_operators_are_registered_once():
    assert wrap(ops.MaxPool(2, 2)) is wrap(ops.MaxPool(2, 2))
    assert wrap(ops.max_pool2d) is wrap(ops.max_pool2d)


def test_functions_that_are_alike_only_for_now_stay_apart():
    def scaler(factor):
        scale = 1
        operator = wrap(lambda x: x * scale)
        scale = factor
        return operator

    one, two = scaler(1), scaler(2)
    assert torch.equal(one(X), X) and torch.equal(two(X), 2 * X)


def test_a_primitive_that_has_changed_does_not_stand_for_what_it_was():
    name = plugin.WITHOUT_GRADIENT.name
    changed = ops.Primitive(name).add_prim_attr("mark", 1)
    wrap(changed)
    changed.add_prim_attr("rate", 0)
    operator = wrap(ops.Primitive(name).add_prim_attr("mark", 1))
    torch.testing.assert_close(operator(X), X.exp())


def test_a_long_chain_of_objects_can_be_named():
    chain = functools.reduce(lambda rest, _: SimpleNamespace(rest=rest), range(5000), None)
    assert torch.equal(wrap(lambda x: x * bool(chain.rest))(X), X)


def test_a_value_that_changes_after_wrap_changes_the_key_of_the_disk_cache():
    settings = SimpleNamespace(k=2)
    operator = wrap(lambda x: x * settings.k)

    def tag_after_compiling(k):
        settings.k = k
        torch.compiler.reset()
        assert torch.equal(torch.compile(lambda x: operator(x), backend="eager")(X), k * X)
        return torch.compiler.config.cache_key_tag

    with torch.compiler.config.patch(cache_key_tag="mine"):
        first, again, other = map(tag_after_compiling, (2, 2, 3))
    assert first == again != other and other.startswith("mine")


class Holder(torch.nn.Module):
    def __init__(self, k):
        super().__init__()
        self.k, self.weight = k, torch.nn.Parameter(torch.ones(1))
        self.operators = [
            wrap(ops.MaxPool(k, k)),
            wrap(ops.neg),
            wrap(lambda x: x + k),
            wrap(lambda x: x * self.k),
            wrap(functools.partial(ops.max_pool2d, kernel_size=1)),
        ]
        self.method = wrap(self.shift)

    def shift(self, x):
        return x - self.k

    def forward(self, x):
        return self.method(functools.reduce(lambda x, f: f(x), self.operators, x))


def held(k):
    return (k - F.max_pool2d(X, k)) * k - k


@pytest.mark.parametrize("copier", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_module_that_holds_operators_can_be_copied(copier):
    originals = Holder(2), Holder(4)
    two, four = map(copier, originals)
    assert torch.equal(two(X), held(2)) and torch.equal(four(X), held(4))
    two.k = 7
    assert torch.equal(two.method(X), X - 7) and torch.equal(originals[0].method(X), X - 2)


class Pool(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.pool = wrap(ops.MaxPool(size, 1, "same"))

    def forward(self, x):
        return self.pool(x)


def test_names_pickles_and_export_files_hold_in_another_process(tmp_path):
    names = {key: fingerprint(defined(source, 3)).digest for key, source in DEFINITIONS.items()}
    torch.save((Holder(2), names), tmp_path / "pickled")
    for size in (3, 1):
        torch.export.save(torch.export.export(Pool(size), (X,)), tmp_path / f"{size}.pt2")
    launches = torch.export.export(Pool(3), (X,)).run_decompositions()
    torch.export.save(launches, tmp_path / "launches.pt2")
    run(
        f"""
        from tests.bridges.test_torch_names import *
        os.chdir({str(tmp_path)!r})
        x = X.requires_grad_()
        y, expected = torch.export.load("launches.pt2").module()(x), F.max_pool2d(x, 3, 1, 1)
        assert torch.equal(y, expected)
        assert torch.equal(*(torch.autograd.grad(z.sum(), x)[0] for z in (y, expected)))

        Pool(5), Pool(3)
        assert torch.equal(torch.export.load("3.pt2").module()(X), expected)
        with pytest.raises(Exception):  # Nothing here computes that.
            torch.export.load("1.pt2").module()(X)

        module, names = torch.load("pickled", weights_only=False)
        assert torch.equal(module(X), held(2))
        for key, source in reversed(DEFINITIONS.items()):
            assert fingerprint(defined(source, 3)).digest == names[key], key
        """,
        PYTHONHASHSEED=12345,
    )


@pytest.mark.slow
def test_the_disk_cache_follows_each_edit(tmp_path):
    source = textwrap.dedent("""
        import torch
        from torch._dynamo.utils import counters
        from msops.bridges.torch import wrap
        size = int(os.environ["SIZE"])
        ms.register_infer_type("Repeat")(lambda op, x: x.dtype)
        ms.register_infer_shape("Repeat")(lambda op, x: (size,))

        @ms.register_kernel("Repeat", backend="reference", dtypes=ms.FLOATS)
        class Repeat(ms.KernelMod):
            def launch(self, inputs, workspace, outputs):
                outputs[0][...] = inputs[0].max()

        x = torch.tensor([[[[1.0, 2, 3, 4]]]])
        for operator in [
            wrap(ms.ops.MaxPool(size, 1, "same")),
            wrap(ms.ops.Primitive("Repeat")),
            wrap(lambda x: ms.ops.MaxPool(int(os.environ["SIZE"]), 1, "same")(x)),
        ]:
            torch.compiler.reset()
            assert torch.equal(torch.compile(lambda x: operator(x))(x), operator(x))
        print(counters["inductor"]["fxgraph_cache_hit"])
    """)
    cache = {"TORCHINDUCTOR_CACHE_DIR": tmp_path, "TORCHINDUCTOR_COMPILE_THREADS": 1}
    hits = [run(source, SIZE=size, **cache).split()[-1] for size in (3, 5, 3)]
    assert hits == ["0", "0", "3"]
