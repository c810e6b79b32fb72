import gzip
import re
import struct

import numpy as np
import pytest

import msops as ms
from examples import data, mnist, resnet

IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def idx(array):
    header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


@pytest.fixture(autouse=True)
def _pynative_afterwards():
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE)


@pytest.fixture
def folder(tmp_path):
    images, labels = np.random.default_rng(0).integers(0, 256, (6, 28, 28)), np.arange(6)
    (tmp_path / IMAGES).write_bytes(idx(images))
    (tmp_path / LABELS).write_bytes(idx(labels))
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images[:2])))
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(idx(labels[:2]))
    return tmp_path


def test_the_demo_reaches_95_percent(capsys):
    mnist.main([])
    last = capsys.readouterr().out.splitlines()[-1]
    assert float(re.fullmatch(r"Accuracy on 1,000 digits .*: (.*)%", last)[1]) >= 95


def test_the_held_out_digits_are_unseen_and_balanced():
    seen, unseen = data.packaged_digits()
    assert not {image.tobytes() for image in seen.images} & {x.tobytes() for x in unseen.images}
    assert np.bincount(unseen.labels).tolist() == [100] * 10


def test_idx_files_gzipped_or_not(folder, capsys):
    seen, unseen = data.idx_digits(folder)
    assert seen.labels.tolist() == [0, 1, 2, 3, 4, 5]
    assert unseen.images.tobytes() == (folder / IMAGES).read_bytes()[16 : 16 + 2 * 784]
    mnist.main(["--data", str(folder), "--epochs", "1"])
    assert "Accuracy on 2 digits" in capsys.readouterr().out


@pytest.mark.parametrize("place", ["raw", "MNIST/raw", "{name}"])
def test_idx_files_where_downloads_put_them(folder, place):
    for file in list(folder.iterdir()):
        target = folder / "data" / place.format(name=file.name)
        target.mkdir(parents=True, exist_ok=True)
        file.rename(target / file.name)
    seen, unseen = data.idx_digits(folder / "data")
    assert (seen.labels.tolist(), unseen.labels.tolist()) == ([0, 1, 2, 3, 4, 5], [0, 1])


NAMES = [f"pâté {index}, on toast" for index in range(1000)]


@pytest.mark.parametrize(
    ("start", "between", "end"),
    [("", "\n", "\n\n"), ("\ufeff", "\r\n", "\r\n \r\n"), ("\n", " \r\r\n", ""), ("", "\r", "")],
)
def test_labels_as_editors_save_them(tmp_path, start, between, end):
    (tmp_path / "labels.txt").write_bytes((start + between.join(NAMES) + end).encode())
    assert resnet.class_names(tmp_path / "labels.txt") == NAMES


@pytest.mark.parametrize(
    ("names", "encoding", "cause"),
    [
        (["", *NAMES[1:]], "utf-8", "has 999"),
        (["background", *NAMES], "utf-8", "has 1001"),
        (NAMES, "utf-16", "not UTF-8"),
    ],
)
def test_labels_that_could_be_misread_are_refused(tmp_path, names, encoding, cause):
    (tmp_path / "labels.txt").write_text("\n".join(names), encoding)
    with pytest.raises(data.DataError, match=f"labels.txt .*{cause}"):
        resnet.class_names(tmp_path / "labels.txt")


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        (IMAGES, lambda old: None, "has neither"),
        (IMAGES, lambda old: b"", "truncated: 0 bytes"),
        (IMAGES, lambda old: old[:-1], "truncated: its header promises 4704"),
        (IMAGES, lambda old: old[:4] + b"\xff" * 12, "truncated"),
        (IMAGES, lambda old: old + b"\0", "too long"),
        (IMAGES, lambda old: b"<html>Not found</html>", "wrong magic number"),
        (IMAGES, lambda old: gzip.compress(old)[:-20], "damaged gzip"),
        (IMAGES, lambda old: idx(np.zeros((6, 8, 8))), r"images of \(8, 8\)"),
        (LABELS, lambda old: idx(np.zeros(5)), "6 images, but .* 5 labels"),
        (LABELS, lambda old: old[:-1] + b"\x0a", "label 10"),
    ],
)
def test_damaged_idx_files(folder, name, damage, cause):
    content = damage((folder / name).read_bytes())
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_bytes(content)
    with pytest.raises(SystemExit, match=cause) as stop:
        mnist.main(["--data", str(folder)])
    assert name in str(stop.value)


def pytorch_resnet18(weights, x):
    from torch.nn import functional as F

    def layer(x, conv, norm, stride):
        filters = weights[f"{conv}.weight"]
        x = F.conv2d(x, filters, stride=stride, padding=filters.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in [f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)]:
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = layer(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        if stride == 2:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (layer(y, f"{block}.conv2", f"{block}.bn2", 1) + x).relu()
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


@pytest.fixture(scope="module")
def weights_file():
    pytest.importorskip("huggingface_hub")
    try:
        return resnet.weights_file()
    except data.DataError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("data_format", ["NCHW", pytest.param("NHWC", marks=pytest.mark.slow)])
def test_resnet_logits_match_pytorch(weights_file, data_format):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    x = resnet.read_photo(resnet.sample_photo())
    expected = pytorch_resnet18(load_file(weights_file), torch.tensor(x)).numpy()
    graph = ms.jit(resnet.pretrained(weights_file, data_format), freeze=True, fullgraph=True)
    logits = graph(ms.Tensor(x if data_format == "NCHW" else x.transpose(0, 2, 3, 1)))
    np.testing.assert_allclose(logits.asnumpy(), expected, atol=1e-3, rtol=0)


def test_resnet_names_what_the_photograph_shows(weights_file, capsys):
    resnet.main(["--weights", str(weights_file.parent)])
    printed = capsys.readouterr().out
    assert "military uniform" in printed or "class 652" in printed


def test_resnet_explains_bad_files(tmp_path):
    ms.save_checkpoint(ms.nn.Dense(1, 1), tmp_path / "model.safetensors")
    with pytest.raises(SystemExit, match="is not a ResNet-18"):
        resnet.main(["--weights", str(tmp_path)])
    with pytest.raises(SystemExit, match="cannot identify image"):
        resnet.main([str(tmp_path / "model.safetensors")])
