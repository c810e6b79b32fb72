"""Checkpoints in MindSpore's own format, passed each way."""

import numpy as np
import pytest

import msops
from tests.mindspore.harness import libraries
from tests.mindspore.saved import EXTRAS, described, network, numbered, numbers, tensors

pytestmark = [pytest.mark.mindspore, pytest.mark.parametrize("order", [1, -1])]


def passed(order, tmp_path, make, **options):
    """The reading library, and what it reads from a file in which the other saved `make(it)`."""
    writer, reader = libraries()[::order]
    file, format = str(tmp_path / "file.ckpt"), "mindspore" if writer is msops else "ckpt"
    writer.save_checkpoint(make(writer), file, format=format, **options)
    return reader, reader.load_checkpoint(file, crc_check=options.get("crc_check", False))


@pytest.mark.parametrize("crc", [False, True])
def test_every_dtype_and_strings(order, tmp_path, crc):
    _, read = passed(order, tmp_path, tensors, append_dict=dict(EXTRAS), crc_check=crc)
    extras = {name: read.pop(name) for name in EXTRAS}
    assert described(read) == described(tensors(msops))
    assert {n: x if isinstance(x, str) else x.asnumpy().item() for n, x in extras.items()} == EXTRAS


def test_a_tensor_that_is_split(order, tmp_path):
    values = np.arange((1 << 27) + 6, dtype=np.int32).reshape(2, -1)  # Just over 512 MiB.

    def entries(library):
        return [{"name": "big", "data": library.Tensor.from_numpy(values)}]

    _, read = passed(order, tmp_path, entries, crc_check=True)
    assert np.array_equal(read["big"].asnumpy(), values)
    (tmp_path / "file.ckpt").unlink()


def test_a_network_with_other_names(order, tmp_path):
    reader, read = passed(order, tmp_path, numbered)
    net = network(reader)
    assert reader.load_param_into_net(net, read, True) == ([], [])
    assert numbers(net) == numbers(numbered(msops))


@pytest.mark.parametrize("layer", ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d"])
def test_a_layer_by_itself(order, tmp_path, layer):
    reader, read = passed(order, tmp_path, lambda library: getattr(library.nn, layer)(2))
    assert reader.load_param_into_net(getattr(reader.nn, layer)(2), read, True) == ([], [])


def test_the_moments_of_a_network_with_other_names(order, tmp_path):
    def trainer(library, fill=0.0):
        net = numbered(library)
        optimizer = library.nn.Momentum(net.stages.trainable_params(), 0.1, 0.9)
        for number, moment in enumerate(optimizer.moments):
            moment.set_data(library.Tensor(np.full(moment.shape, number * fill, np.float32)))
        return library.nn.TrainOneStepCell(net, optimizer)

    reader, read = passed(order, tmp_path, lambda library: trainer(library, 1.0))
    step = trainer(reader)
    reader.load_param_into_net(step, read)
    assert [m.asnumpy().item() for m in step.optimizer.moments] == list(range(12))
