import os

import numpy as np
import pytest
from safetensors.numpy import save_file

import msops as ms
from msops import nn
from msops.common.errors import MsopsWarning


def network(hidden=3):
    return nn.SequentialCell(nn.Dense(2, 4), nn.BatchNorm1d(4), nn.Dense(4, hidden))


def values(net):
    return {p.name: p.tolist() for p in net.get_parameters()}


def test_a_compiled_network_sees_what_is_loaded(mode, tmp_path):
    saved, net, x = network(), network(), ms.Tensor([[1.0, 2.0]])
    assert net(x).tolist() != saved(x).tolist()
    ms.save_checkpoint(saved, tmp_path / "new folder" / "net")
    ms.load_checkpoint(tmp_path / "new folder" / "net.ckpt", net)
    assert net(x).tolist() == saved(x).tolist()


def test_dtypes_and_layouts_reach_pytorch_and_come_back(tmp_path):
    torch_files = pytest.importorskip("safetensors.torch")
    base, file = np.arange(6).reshape(2, 3), tmp_path / "all.safetensors"
    kinds = (ms.bfloat16, ms.float16, ms.float64, ms.int8, ms.bool_)
    tensors = {kind.name: base.astype(kind.numpy).T for kind in kinds}
    tensors |= {"swapped": base.astype(">f4"), "empty": np.zeros((0, 2))}
    ms.save_checkpoint(tensors, file, append_dict={"epoch": 3, "note": "é"})
    ours, theirs = ms.load_checkpoint(file), torch_files.load_file(file)
    for name, array in tensors.items():
        assert ours[name].dtype.name == array.dtype.name == str(theirs[name].dtype)[6:]
        assert ours[name].tolist() == theirs[name].tolist() == array.tolist()
    assert (ours["epoch"].shape, ours["epoch"].item(), ours["note"]) == ((), 3, "é")


def test_training_resumes_to_the_bit(mode, tmp_path):
    def trainer():
        net = network()
        optimizer = nn.Adam(net.trainable_params(), [0.1, 0.2, 0.3])
        return nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer).set_train()

    batch = ms.Tensor([[1.0, 2.0], [0.0, 5.0]]), ms.Tensor([[1.0, 2.0, 3.0]] * 2)
    first, resumed = trainer(), trainer()
    first(*batch)
    ms.save_checkpoint(first, tmp_path / "step.ckpt")
    assert ms.load_param_into_net(resumed, ms.load_checkpoint(tmp_path / "step.ckpt")) == ([], [])
    for step in (first, resumed) * 2:
        step(*batch)
    assert values(first) == values(resumed)


def test_names_saved_from_inside_a_wrapper_are_found():
    wrapper, net = nn.Cell(), network()
    wrapper.network = network()
    wrapper.optimizer = nn.Adam(wrapper.network.trainable_params())
    missing, unused = ms.load_param_into_net(net, wrapper.parameters_dict())
    assert missing == []
    assert "moment1.network.0.weight" in unused
    assert net[0].weight.tolist() == wrapper.network[0].weight.tolist()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b"PK" + data, "not in the safetensors format"),
        (lambda data: data[:-1], "is damaged"),
        (lambda data: data[:20] + b"\xff" + data[21:], "is damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b'"msops_format":"1"', b'"msops_format":"2"'), "version 2"),
    ],
)
def test_a_damaged_file_leaves_the_network_unchanged(tmp_path, damage, message):
    file, net = tmp_path / "net.ckpt", network()
    before = values(net)
    ms.save_checkpoint(network(), file)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match=message):
        ms.load_checkpoint(file, net)
    assert values(net) == before


def test_a_mismatch_in_the_last_layer_leaves_the_network_unchanged():
    net = network()
    before = values(net)
    with pytest.raises(RuntimeError, match=r"2.weight.*\(3, 4\), but got shape \(5, 4\)"):
        ms.load_param_into_net(net, network(hidden=5).parameters_dict())
    halves = {name: p.astype(ms.float16) for name, p in network().parameters_dict().items()}
    with pytest.raises(RuntimeError, match="Float32, but got Float16"):
        ms.load_param_into_net(net, halves, strict_load=True)
    assert values(net) == before


def test_a_foreign_file_loads_and_missing_names_are_reported(tmp_path):
    save_file({"weight": np.ones((1, 2), np.float16), "other": np.ones(1)}, tmp_path / "foreign")
    net = nn.Dense(2, 1)
    with pytest.warns(MsopsWarning, match="no value for bias"):
        report = ms.load_param_into_net(net, ms.load_checkpoint(tmp_path / "foreign"))
    assert report == (["bias"], ["other"])
    assert net.weight.tolist() == [[1, 1]]


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    file = tmp_path / "net.ckpt"
    ms.save_checkpoint(network(), file)
    before = file.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        ms.save_checkpoint(network(), file)
    assert file.read_bytes() == before
    assert list(tmp_path.iterdir()) == [file]


def test_bad_arguments(tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        ms.load_checkpoint(tmp_path / "none.ckpt")
    with pytest.raises(ValueError, match="different from each other"):
        ms.save_checkpoint([ms.Parameter(1.0), ms.Parameter(2.0)], tmp_path / "a")
    with pytest.raises(TypeError, match="'save_obj'"):
        ms.save_checkpoint(3, tmp_path / "a")
