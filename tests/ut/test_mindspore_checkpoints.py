"""Files that MindSpore wrote, read and written again with no MindSpore installed."""

import copy
import pickle

import numpy as np
import pytest

import msops as ms
from msops import nn
from msops.nn import mindspore_file
from tests.mindspore.saved import EXTRAS, FOLDER, described, network, numbered, numbers, tensors

EXTRAS_READ = {
    "epoch": ("Int64", (), 7),
    "rate": ("Float32", (), 0.5),
    "done": ("Bool", (), True),
    "note": EXTRAS["note"],
    "nothing": "",
}


@pytest.mark.parametrize("name", ["plain.ckpt", "crc.ckpt"])
def test_every_dtype_strings_and_a_split_tensor_are_read(name):
    assert (FOLDER / name).read_bytes().count(b"long") == 3
    assert described(ms.load_checkpoint(FOLDER / name)) == described(tensors(ms)) | EXTRAS_READ


@pytest.mark.parametrize("name", ["plain", "crc"])
def test_what_is_written_is_what_mindspore_wrote(name, tmp_path, monkeypatch):
    monkeypatch.setattr(mindspore_file, "SLICE_BYTES", 1024)
    options = {"append_dict": EXTRAS | {"rate": np.float32(0.5)}, "crc_check": name == "crc"}
    ms.save_checkpoint(tensors(ms), tmp_path / name, format="mindspore", **options)
    assert (tmp_path / f"{name}.ckpt").read_bytes() == (FOLDER / f"{name}.ckpt").read_bytes()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("copied", [lambda net: net, copy.deepcopy])
def test_a_network_loads_whole_under_mindspores_names(strict, copied):
    net, stored = copied(network(ms)), ms.load_checkpoint(FOLDER / "network.ckpt")
    assert ms.load_param_into_net(net, stored, strict) == ([], [])
    assert numbers(net) == numbers(numbered(ms))
    assert net.stages[1].blocks[0].bias.name == "stages.1.blocks.0.bias"


def test_a_network_is_saved_under_mindspores_names(tmp_path):
    ms.save_checkpoint(ms.jit(numbered(ms)), tmp_path / "net", format="mindspore")
    theirs = ms.load_checkpoint(FOLDER / "network.ckpt")
    assert described(ms.load_checkpoint(tmp_path / "net", format="mindspore")) == described(theirs)


def test_the_rest_loads_when_a_layer_is_left_out():
    net = network(ms)
    with pytest.warns(ms.MsopsWarning, match=r"no value for tail\.1\.weight, tail\.1\.bias\.$"):
        ms.load_checkpoint(FOLDER / "network.ckpt", net, choice_func=lambda n: "tail.1" not in n)
    net.tail[1] = numbered(ms).tail[1]
    assert numbers(net) == numbers(numbered(ms))


def two_lists():
    net = nn.Cell()
    net.first, net.second = nn.CellList(), nn.CellList()
    net.first.append(nn.Dense(1, 1, "zeros", has_bias=False))
    net.second.append(nn.Dense(1, 1, "zeros", has_bias=False))
    return pickle.loads(pickle.dumps(net))


def test_one_name_for_two_parameters_is_refused_both_ways(tmp_path):
    net = two_lists()
    with pytest.raises(ValueError, match=r"ambiguous.*'first\.0\.weight' and 'second\.0\.weight'"):
        ms.load_param_into_net(net, {"0.weight": np.ones((1, 1), np.float32)})
    assert [p.item() for p in net.get_parameters()] == [0, 0]
    with pytest.raises(ValueError, match="update_parameters_name"):
        ms.save_checkpoint(net, tmp_path / "net", format="mindspore")
    net.update_parameters_name()
    net.second[0].weight.name = "mine"
    ms.save_checkpoint(net, tmp_path / "net", format="mindspore")
    assert list(ms.load_checkpoint(tmp_path / "net")) == ["first.0.weight", "mine"]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("network", lambda data: data[:-1], "truncated"),
        ("network", lambda data: data + b"\0", "starts no entry"),
        ("network", lambda data: data + data, "twice"),
        ("network", lambda data: data.replace(b"Float32", b"Float64"), "4 bytes for Float64"),
        ("network", lambda data: data.replace(b"Float32", b"Float31"), "dtype that msops lacks"),
        ("network", lambda data: data.replace(b"alpha", b"\xffalph"), "cannot be parsed"),
        ("crc", lambda data: data[:-3], "truncated"),
        ("crc", lambda data: data[:2000] + b"\x55" + data[2001:], "checksum"),
        ("AES-GCM", bytes, "encrypted with AES-GCM"),
        ("AES-CBC", bytes, "encrypted with AES-CBC"),
        ("SM4-CBC", bytes, "encrypted with SM4-CBC"),
    ],
)
def test_a_bad_file_names_its_fault_and_changes_nothing(tmp_path, name, damage, message):
    file, net = tmp_path / "bad.ckpt", network(ms)
    before = numbers(net)
    file.write_bytes(damage((FOLDER / f"{name}.ckpt").read_bytes()))
    with pytest.raises(ValueError, match=message):
        ms.load_checkpoint(file, net)
    assert numbers(net) == before


def test_any_flipped_bit_in_a_file_with_a_crc_is_a_value_error(tmp_path):
    file = tmp_path / "net.ckpt"
    ms.save_checkpoint({"w": np.ones(2), "s": "text"}, file, crc_check=True, format="mindspore")
    data = file.read_bytes()
    for bit in range(len(data) * 8):
        file.write_bytes((int.from_bytes(data, "big") ^ 1 << bit).to_bytes(len(data), "big"))
        with pytest.raises(ValueError, match="damaged"):
            ms.load_checkpoint(file)


@pytest.mark.parametrize(
    ("value", "error"), [(np.ones(1, np.complex64), TypeError), (np.ones(0), ValueError)]
)
def test_what_mindspore_could_not_read_is_not_written(tmp_path, value, error):
    with pytest.raises(error, match="'bad'"):
        ms.save_checkpoint({"good": np.ones(1), "bad": value}, tmp_path / "a", format="mindspore")
    assert list(tmp_path.iterdir()) == []
