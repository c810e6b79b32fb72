"""MindSpore's own `.ckpt`: protobuf entries one after another, and perhaps a CRC after the last."""

from __future__ import annotations

import functools
import itertools
import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msops.common.dtype import ALL_DTYPES, COMPLEXES, as_dtype
from msops.common.validator import Validator

Entry = NDArray[Any] | str
Refuse = Callable[[str], ValueError]

SLICE_BYTES = 1 << 29  # A larger tensor is split, since a protobuf message must stay under 2 GiB.
_ENTRY_START = b"\x0a"  # Field 1, with a length.
_CRC_MARK, _CRC_BYTES = b"crc_num", 10
_CIPHERS = {0x7F3A5ED8: "AES-GCM", 0x7F3A5ED9: "AES-CBC", 0x7F3A5EDA: "SM4-CBC"}
_DTYPES = {str(dtype): dtype for dtype in ALL_DTYPES}
_TEXT, _TEXT_ENCODING = "str", "utf-32-le"
# Each message's fields, numbered from 1: name, label, and a scalar type or a message.
_SCHEMA = {
    "Tensor": [
        ("dims", "repeated", "int64"),
        ("tensor_type", "required", "string"),
        ("tensor_content", "required", "bytes"),
    ],
    "Value": [
        ("tag", "required", "string"),
        ("tensor", "optional", "Tensor"),
        ("maptensor", "optional", "bytes"),
    ],
    "Checkpoint": [("value", "repeated", "Value")],
}


@functools.cache
def _classes() -> dict[str, Any]:
    """Built from a descriptor, as generated code would work with only some protobuf versions."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="checkpoint.proto", syntax="proto2")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, (name, label, kind) in enumerate(fields, 1):
            field = message.field.add(name=name, number=number, label=f"LABEL_{label.upper()}")
            if kind in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()  # MindSpore may have these names in the default one.
    pool.AddSerializedFile(file.SerializeToString())
    # All are kept: older versions crash if the class of an inner message is collected.
    return {n: message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in _SCHEMA}


def cipher_of(content: bytes) -> str | None:
    """The cipher with which MindSpore encrypted this file, if it did."""
    return _CIPHERS.get(int.from_bytes(content[:4], "little"))


def is_mindspores(content: bytes) -> bool:
    header_size = int.from_bytes(content[:8], "little")
    is_safetensors = content[8:9] == b"{" and header_size < len(content)
    return content.startswith((_ENTRY_START, _CRC_MARK)) and not is_safetensors


def decode(content: bytes, refuse: Refuse) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for name, slices in itertools.groupby(_values(content, refuse), lambda value: value.tag):
        if name in entries:
            raise refuse(f"is damaged: it holds '{name}' twice")
        entries[name] = _joined(name, list(slices), refuse)
    return entries


def _values(content: bytes, refuse: Refuse) -> Iterator[Any]:
    """Parses one entry at a time, so that a file may be larger than a message."""
    from google.protobuf.message import DecodeError

    view, ends = memoryview(content), [0]
    while content.startswith(_ENTRY_START, ends[-1]):
        ends.append(_end_of_entry(view, ends[-1]))
    if ends[-1] > len(content):
        raise refuse(f"is truncated or damaged: it ends inside the entry at byte {ends[-2]}")
    if trailer := view[ends[-1] :]:
        if trailer[:-_CRC_BYTES] != _CRC_MARK:
            raise refuse(f"is truncated or damaged: byte {ends[-1]} starts no entry and no CRC")
        if trailer != _trailer(zlib.crc32(view[: ends[-1]])):
            raise refuse("is damaged: its entries do not match their checksum")
    for start, end in itertools.pairwise(ends):
        try:
            message = _classes()["Checkpoint"].FromString(content[start:end])
        except (DecodeError, UnicodeDecodeError):
            message = None
        if not (message and message.IsInitialized() and isinstance(message.value[0].tag, str)):
            raise refuse(f"is damaged: the entry at byte {start} cannot be parsed")
        yield message.value[0]


def _end_of_entry(content: memoryview, start: int) -> int:
    """From the length that follows its first byte, seven bits to a byte."""
    length = 0
    for count, byte in enumerate(content[start + 1 : start + 11], 1):
        length |= (byte & 0x7F) << 7 * (count - 1)
        if byte < 0x80:
            return start + 1 + count + length
    return len(content) + 1


def _trailer(crc: int) -> bytes:
    return _CRC_MARK + crc.to_bytes(_CRC_BYTES, "big")


def _joined(name: str, slices: list[Any], refuse: Refuse) -> Entry:
    if slices[0].HasField("maptensor"):
        raise refuse(f"holds '{name}' as a MapParameter, which msops lacks")
    layouts = {(value.tensor.tensor_type, tuple(value.tensor.dims)) for value in slices}
    if len(layouts) > 1 or not slices[0].HasField("tensor"):
        raise refuse(f"is damaged: '{name}' does not have one dtype and shape")
    (kind, shape), data = layouts.pop(), b"".join(v.tensor.tensor_content for v in slices)
    if kind != _TEXT and kind not in _DTYPES:
        raise refuse(f"is damaged, or holds '{name}' as {kind}, a dtype that msops lacks")
    if shape == (0,) and data:  # How older versions wrote a scalar.
        shape = ()
    try:
        if kind == _TEXT:
            return data.decode(_TEXT_ENCODING, "surrogatepass").rstrip("\0")
        if min(shape, default=0) >= 0 and len(data) == math.prod(shape) * _DTYPES[kind].itemsize:
            return np.frombuffer(data, _DTYPES[kind].numpy).reshape(shape)
    except ValueError:
        pass
    raise refuse(f"is truncated or damaged: '{name}' has {len(data)} bytes for {kind} of {shape}")


def encode(check: Validator, entries: Mapping[str, Entry], with_crc: bool) -> Iterator[bytes]:
    """The file's content, piece by piece."""
    crc = 0
    for name, value in entries.items():
        kind, shape, data = _stored(check, name, value)
        for start in range(0, max(len(data), 1), SLICE_BYTES):
            message = _classes()["Checkpoint"]()
            tensor = message.value.add(tag=name).tensor
            tensor.dims.extend(shape)
            tensor.tensor_type = kind
            tensor.tensor_content = bytes(data[start : start + SLICE_BYTES])
            piece = message.SerializeToString()
            crc = zlib.crc32(piece, crc) if with_crc else 0
            yield piece
    if with_crc or not entries:  # An empty file would pass for a failed write.
        yield _trailer(crc)


def _stored(check: Validator, name: str, value: Entry) -> tuple[str, tuple[int, ...], memoryview]:
    if isinstance(value, str):
        return _TEXT, (0,), memoryview((value or "\0").encode(_TEXT_ENCODING, "surrogatepass"))
    dtype = check.check_type_name(name, as_dtype(value.dtype), ALL_DTYPES - COMPLEXES)
    if value.shape == (0,):
        check.fail(name, "of a shape that MindSpore does not read as a scalar's", "shape (0,)")
    return str(dtype), value.shape, value.reshape(-1).view(np.uint8).data
