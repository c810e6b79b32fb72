"""The small names that MindSpore code uses in passing."""

import pytest

import msops as ms
from msops import Tensor, nn
from msops import dtype as mstype
from msops.common.initializer import Constant


def network(value):
    layer = nn.Dense(1, 1, value, value)
    return nn.SequentialCell(layer, nn.BatchNorm3d(1, gamma_init=value), layer)


def test_a_state_dict_goes_from_one_network_to_another():
    net, entries = network(1.0), network(2.0).state_dict()
    assert entries["2.weight"] is entries["0.weight"]
    entries["1.bn2d.gamma"] = entries.pop("1.gamma")
    assert net.load_state_dict(entries) == ([], [])
    assert [p.item() for p in (net[0].weight, net[2].bias, net[1].gamma)] == [2, 2, 2]
    assert list(net[0].state_dict(prefix="a.")) == ["a.weight", "a.bias"]


def test_a_state_dict_that_does_not_fit_changes_nothing():
    net, entries = network(1.0), network(2.0).state_dict()
    with pytest.raises(RuntimeError, match=r"2\.bias.*shape \(2,\)"):
        net.load_state_dict(entries | {"2.bias": Tensor([1.0, 2.0])}, strict=False)
    entries["extra"] = entries.pop("1.beta")
    with pytest.raises(
        RuntimeError, match=r"missing keys \['1.beta'\] and unexpected keys \['extra"
    ):
        net.load_state_dict(entries)
    assert net[0].weight.item() == 1
    assert net.load_state_dict(entries, strict=False).missing_keys == ["1.beta"]
    assert net[0].weight.item() == 2


def test_set_data_changes_a_shape_only_when_told_to_and_graphs_follow():
    w = ms.Parameter([1.0, 2.0], "w", True, False, True, "", "CPU")
    doubled = ms.jit(lambda: w + w)
    with ms.use_backend("reference"):
        assert doubled().tolist() == [2, 4]
        with pytest.raises(ValueError, match="shape"):
            w.set_data(Tensor([5, 6, 7]))
        w.set_data(Tensor([5, 6, 7]), slice_shape=True)
        assert (doubled().tolist(), w.dtype) == ([10, 12, 14], ms.float32)
    assert w.clone(Constant(3)).tolist() == [3, 3, 3]


def test_abstract_dtypes():
    assert [t for t in mstype.all_types if isinstance(t, mstype.Int)] == list(mstype.int_type)
    assert (mstype.Float(16), mstype.Bool(), ms.long) == (ms.float16, ms.bool_, ms.int64)
    with pytest.raises(TypeError, match="but got Int"):
        Tensor([1], mstype.Int)


def test_settings_with_no_meaning_are_accepted():
    from msops.device_context.gpu.op_precision import conv_allow_tf32

    net, pair = nn.Dense(1, 1), (Tensor(1.0), 2)
    ms.set_context(jit_syntax_level=ms.context.STRICT)
    ms.set_deterministic(True)
    conv_allow_tf32(False)
    net.set_jit_config(ms.JitConfig(jit_level="O1"))
    assert ms.get_context("jit_syntax_level") == ms.STRICT
    assert ms.mutable(pair) is pair
    assert (net.cls_name, list(net.init_parameters_data())) == ("Dense", net.trainable_params())
    assert ms.device_context.cpu.is_available()
    assert ms.device_context.ascend.device_count() == 0
    with pytest.raises(AttributeError, match="msops does not support"):
        ms.device_context.gpu.op_tuning.missing()


def test_a_subclass_of_layer_norm_finds_its_primitive_and_graphs_follow_its_settings():
    class Norm(nn.LayerNorm):
        @ms.jit(fullgraph=True)
        def construct(self, x):
            return self.layer_norm(x, self.gamma, self.beta)[0]

    norm, x = Norm((2,), epsilon=3.0), Tensor([[1.0, 3.0]])
    with ms.use_backend("reference"):
        assert norm(x).tolist() == [[-0.5, 0.5]]
        norm.epsilon = 15.0
        assert norm(x).tolist() == [[-0.25, 0.25]]
