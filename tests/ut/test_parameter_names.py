"""Names follow paths, and checkpoints find their Parameters by them."""

import copy
import os
import pickle

import numpy as np
import pytest

import msops as ms
from msops import Parameter, nn
from tests.released import networks
from tests.released.networks import FOLDER, Block, dense, numbered


def values(net):
    return {path: p.tolist() for path, p in net.parameters_and_names()}


def assert_names_are_paths(net):
    paths, parameters = zip(*net.parameters_and_names(), strict=True)
    assert tuple(p.name for p in parameters) == paths


def swap(block):
    block.first, block.second = block.second, block.first


def share_then_replace(net):
    net[1].first = net[0].first
    net[0].first = dense()


EDITS = {
    "layer": lambda net: setattr(net[1], "first", dense()),
    "compiled layer": lambda net: setattr(net[1], "first", ms.jit(dense())),
    "wrapped layer": lambda net: setattr(net[1], "first", nn.SequentialCell(net[1].first)),
    "new child": lambda net: net[0].insert_child_to_cell("third", Block()),
    "named parameter": lambda net: setattr(net[0].first, "bias", Parameter([0.0, 0], "b")),
    "stranger's parameter": lambda net: setattr(net[0].first, "bias", Block().second.bias),
    "tuple": lambda net: setattr(net[0], "pair", ms.ParameterTuple([Parameter(1.0, "a")])),
    "append": lambda net: net[1].more.append(Block()),
    "insert": lambda net: net.insert(0, Block()),
    "delete": lambda net: net.__delitem__(0),
    "item": lambda net: net.__setitem__(0, Block()),
    "tie": lambda net: setattr(net[1].first, "weight", net[0].second.weight),
    "swap": lambda net: swap(net[1]),
    "share, then replace": share_then_replace,
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("copied", [lambda net: net, copy.deepcopy])
def test_names_follow_paths(edit, copied):
    net = copied(nn.SequentialCell(Block(), Block()))
    EDITS[edit](net)
    assert_names_are_paths(net)
    net[-1].second = dense()
    assert_names_are_paths(net)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("build", [networks.edited, networks.plain])
def test_a_released_file_with_short_names_loads_whole(build, strict):
    stored, net = ms.load_checkpoint(FOLDER / "edited.ckpt"), build()
    step = networks.trainer(net)
    assert ms.load_param_into_net(step, stored, strict) == ([], [])
    assert values(net) == values(numbered(build()))
    old_names = {"0.first.weight": "first.weight", "1.second.bias": "bias"}
    for name, old in old_names.items():
        for state in ("moment1", "moment2"):
            loaded = step.parameters_dict()[f"{state}.{name}"]
            assert loaded.tolist() == stored[f"{state}.{old}"].tolist()


@pytest.mark.filterwarnings("error")
def test_a_released_file_of_shared_layers_loads_whole():
    net = networks.tied()
    ms.load_checkpoint(FOLDER / "tied.ckpt", net)
    assert values(net) == values(numbered(networks.tied()))


def two_blocks():
    return nn.SequentialCell(Block(), Block())


def renamed(net, changes):
    entries = {changes.get(name, name): p for name, p in net.parameters_dict().items()}
    entries.pop(None, None)
    return entries


@pytest.mark.parametrize(
    "changes",
    [
        {"0.first.bias": "first.bias", "1.first.bias": "bias"},
        {"0.first.bias": "first.bias", "1.first.bias": None},
    ],
)
def test_a_short_name_that_fits_two_parameters_is_an_error(changes):
    net = two_blocks()
    with pytest.raises(ValueError, match="ambiguous"):
        ms.load_param_into_net(net, renamed(numbered(two_blocks()), changes))
    assert values(net) == values(two_blocks())


def test_a_full_name_that_may_be_anothers_short_one_is_an_error():
    def build():
        net = Block()
        net.inner = Block()
        return net

    stored = renamed(numbered(build()), {"first.bias": "bias", "inner.first.bias": "first.bias"})
    with pytest.raises(ValueError, match="ambiguous"):
        ms.load_param_into_net(build(), stored)


def test_another_networks_layer_is_not_taken_for_a_short_name():
    net = nn.SequentialCell(Block(), nn.Dense(2, 3))
    stored = numbered(Block()).parameters_dict()
    with pytest.warns(ms.MsopsWarning, match="no value for"):
        missing, unused = ms.load_param_into_net(net, stored)
    assert (len(missing), unused) == (6, list(stored))


def test_two_parameters_of_one_name_are_an_error():
    net = nn.CellList([dense(), dense()], auto_prefix=False)
    with pytest.raises(ValueError, match=r"at 0\.weight, 1\.weight are all named 'weight'"):
        ms.load_param_into_net(net, dense().parameters_dict())


@pytest.mark.parametrize("format", ["ckpt", "safetensors"])
@pytest.mark.parametrize("name", ["best", "epoch.1", "net.ckpt"])
def test_a_compiled_cell_loads_under_the_name_that_it_was_saved_with(tmp_path, name, format):
    saved, net = numbered(Block()), Block()
    ms.save_checkpoint(ms.jit(saved), tmp_path / name, format=format)
    ms.load_checkpoint(tmp_path / name, ms.jit(net))
    assert values(net) == values(saved)


def test_the_file_saved_last_is_the_one_that_is_meant(tmp_path):
    ms.save_checkpoint({"old": 1}, tmp_path / "best")
    os.utime(tmp_path / "best.ckpt", (0, 0))
    ms.save_checkpoint({"new": 1}, tmp_path / "best", format="safetensors")
    with pytest.warns(ms.MsopsWarning, match="could be"):
        assert list(ms.load_checkpoint(tmp_path / "best")) == ["new"]


@pytest.mark.parametrize("index", [0, 1])
def test_a_released_pickle_runs_and_can_be_edited(mode, index):
    net = pickle.loads((FOLDER / "layers.pickle").read_bytes())[index]
    x, block = np.ones((1, 1, 3, 3), np.float32), net.cells()[1]
    assert net(x).tolist() == [[4, 3, 3, 2.25]]
    block[0].divisor_override, block[1].kernel_size = 1, 2
    assert net(x).tolist() == [[16]]
    block.append(nn.BatchNorm2d(1))
    assert_names_are_paths(net)
