"""Checkpoints: Parameters by name, in a safetensors file or in MindSpore's own format."""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msops.common import dtype as dtypes
from msops.common.errors import UnsupportedError, warn
from msops.common.parameter import Parameter
from msops.common.tensor import as_tensor
from msops.common.validator import Validator
from msops.nn import mindspore_file
from msops.nn.cell import Cell
from msops.nn.checkpoint_names import match_names, named_as_in_mindspore
from msops.nn.mindspore_file import Entry, Refuse
from msops.nn.optimizer import missing_update_counts
from msops.runtime.graph.jit import uncompiled
from msops.runtime.mutation import overwrite_all

__all__ = ["load_checkpoint", "load_param_into_net", "save_checkpoint"]

FORMAT_VERSION = "1"
_FORMATS = {"ckpt": ".ckpt", "safetensors": ".safetensors", "mindspore": ".ckpt"}
_SUFFIXES = (".ckpt", ".safetensors")
_VERSION_KEY, _CHECKSUM_KEY, _TEXT_PREFIX = "msops_format", "msops_crc32", "text:"
_DTYPES = {
    "BOOL": dtypes.bool_, "C64": dtypes.complex64, "BF16": dtypes.bfloat16,
    **{f"F{bits}": dtypes.as_dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": dtypes.as_dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": dtypes.as_dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}  # fmt: skip


def save_checkpoint(
    save_obj: Any,
    ckpt_file_name: str | os.PathLike[str],
    integrated_save: bool = True,
    async_save: bool = False,
    append_dict: Mapping[str, Any] | None = None,
    enc_key: None = None,
    enc_mode: str = "AES-GCM",
    choice_func: Callable[[str], bool] | None = None,
    crc_check: bool = False,
    format: str = "ckpt",
) -> None:
    """Writes Parameters to a file. A file of that name is replaced whole or not at all.

    Args:
        save_obj: A Cell, compiled or not, a dict of tensors by name, a list of Parameters, or a
            list of `{"name": ..., "data": ...}`.
        ckpt_file_name: The file. Unless it ends in ".ckpt" or ".safetensors", the format's
            suffix is added. With `format="mindspore"` it always ends in ".ckpt".
        append_dict: More to save, by name: numbers, tensors and strings.
        choice_func: Says, from its name, whether to save an entry of `save_obj`.
        crc_check: Adds a checksum to a file in MindSpore's format. The others always have one.
        format: "ckpt" and "safetensors" both write a safetensors file, and differ in its suffix.
            "mindspore" writes MindSpore's own `.ckpt`, in which a Cell's Parameters have the
            names that MindSpore would give them.

    `integrated_save` and `async_save` have no effect: the file is complete on return. Encryption
    is not supported.

    Examples:
        >>> import tempfile
        >>> import msops as ms
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ms.save_checkpoint(ms.nn.Dense(3, 2), f"{folder}/net.ckpt")
        ...     print(sorted(ms.load_checkpoint(f"{folder}/net.ckpt")))
        ['bias', 'weight']
    """
    check = Validator("save_checkpoint")
    path = _path(check, ckpt_file_name)
    suffix = _FORMATS[check.check_choice("format", format, tuple(_FORMATS))]
    for_mindspore, source = format == "mindspore", uncompiled(save_obj)
    if enc_key is not None:
        raise UnsupportedError("encrypted checkpoints")
    if not path.endswith(suffix if for_mindspore else _SUFFIXES):
        path += suffix
    entries = _entries(check, source)
    if for_mindspore and isinstance(source, Cell):
        entries = list(named_as_in_mindspore(check, source))
    entries = [e for e in entries if choice_func is None or choice_func(e[0])]
    if append_dict is not None:
        entries += check.check_value_type("append_dict", append_dict, dict).items()

    values: dict[str, Entry] = {}
    for name, value in entries:
        check.check_value_type("name", name, str)
        if name in values or name == "__metadata__":
            check.fail("names", "different from each other and from '__metadata__'", repr(name))
        values[name] = value if isinstance(value, str) else _array(check, name, value)
    if for_mindspore:
        with_crc = check.check_bool("crc_check", crc_check)
        _replace(path, mindspore_file.encode(check, values, with_crc))
    else:
        _replace(path, [_encode_safetensors(values)])


def load_checkpoint(
    ckpt_file_name: str | os.PathLike[str],
    net: Cell | None = None,
    strict_load: bool = False,
    filter_prefix: None = None,
    dec_key: None = None,
    dec_mode: str = "AES-GCM",
    specify_prefix: None = None,
    choice_func: Callable[[str], bool] | None = None,
    crc_check: bool = False,
    remove_redundancy: bool = False,
    format: str = "ckpt",
) -> dict[str, Any]:
    """Reads a checkpoint into a dict of Parameters, and of saved strings, by name.

    It is any safetensors file, or MindSpore's own `.ckpt`: its content tells which. A checksum is
    checked whenever the file has one.

    Args:
        ckpt_file_name: The file, or the name to which `save_checkpoint` added a suffix.
        net: A Cell to fill, as `load_param_into_net(net, ..., strict_load)` does.
        choice_func: Says, from its name, whether to keep an entry.

    Raises:
        ValueError: The file is missing, damaged, encrypted, of another format or from a newer
            msops.
    """
    check = Validator("load_checkpoint")
    path = _path(check, ckpt_file_name)
    check.check_choice("format", format, tuple(_FORMATS))
    if dec_key is not None:
        raise UnsupportedError("encrypted checkpoints")
    if filter_prefix is not None or specify_prefix is not None:
        raise UnsupportedError("'filter_prefix' or 'specify_prefix' (use 'choice_func')")
    chosen = {
        name: value if isinstance(value, str) else Parameter(value, name)
        for name, value in sorted(_read(check, _saved_as(path, format)).items())
        if not choice_func or choice_func(name)
    }
    if net is not None:
        load_param_into_net(net, chosen, strict_load)
    return chosen


def load_param_into_net(
    net: Cell,
    parameter_dict: Mapping[str, Any],
    strict_load: bool = False,
    remove_redundancy: bool = False,
) -> tuple[list[str], list[str]]:
    """Copies values into the network's Parameters of the same names: all of them, or none.

    A shared Parameter answers to each of its paths. An entry whose name lacks the Cells above its
    layer, as msops 0.1 saved a replaced layer, is loaded where only one Parameter can be meant.
    So are the names that MindSpore gives to a network built by the same code.

    Args:
        net: The Cell to fill.
        parameter_dict: Tensors or arrays by name.
        strict_load: If False, a value of another float dtype is converted, and the names may all
            carry one more prefix, as they do when saved from inside a wrapping Cell.

    Returns:
        The names of the Parameters that got no value, which a warning also lists, and the names
        of the values that were not used.

    Raises:
        RuntimeError: A value's shape or dtype does not fit. The network is unchanged.
        ValueError: A name is ambiguous. The network is unchanged.
    """
    check = Validator("load_param_into_net")
    net = check.check_value_type("net", uncompiled(net), Cell)
    check.check_value_type("parameter_dict", parameter_dict, dict)
    check.check_bool("strict_load", strict_load)
    given = parameter_dict
    parameter_dict = {**given, **missing_update_counts(given)}
    parameters = list(net.get_parameters())
    match = match_names(check, net, parameter_dict, strict_load)
    writes = [
        (p, _fitted(check, p, parameter_dict[match[id(p)]], strict_load))
        for p in parameters
        if id(p) in match
    ]
    missing = [p.name for p in parameters if id(p) not in match]
    if missing:
        warn(f"For '{check.operator}', there is no value for {', '.join(missing)}.")
    overwrite_all(writes)
    used = set(match.values())
    return missing, [name for name in given if name not in used]


def _fitted(check: Validator, parameter: Parameter, value: Any, strict: bool) -> NDArray[Any]:
    """A copy of `value` that can be written to the Parameter."""
    name = f"parameter_dict[{parameter.name}]"
    tensor = as_tensor(value, check.operator, name)
    if tensor.shape != parameter.shape:
        allowed = f"of the network's shape, {parameter.shape}"
        check.fail(name, allowed, f"shape {tensor.shape}", RuntimeError)
    both_float = {tensor.dtype, parameter.dtype} <= dtypes.FLOATS
    if tensor.dtype is not parameter.dtype and (strict or not both_float):
        check.fail(name, f"of the network's dtype, {parameter.dtype}", tensor.dtype, RuntimeError)
    return tensor.asnumpy().astype(parameter.dtype.numpy)


def _path(check: Validator, name: Any) -> str:
    if not isinstance(name, str | os.PathLike):
        check.fail("ckpt_file_name", "a path", repr(name), TypeError)
    return os.fsdecode(name)


def _saved_as(path: str, format: str) -> str:
    """The file that was last saved under this name."""
    if path.endswith(_SUFFIXES):
        return path
    suffixes = _SUFFIXES if format == "ckpt" else (_FORMATS[format],)  # The default says nothing.
    files = [path + suffix for suffix in (*suffixes, "") if os.path.isfile(path + suffix)]
    newest = max(files, key=os.path.getmtime, default=path)
    if len(files) > 1:
        warn(f"For 'load_checkpoint', '{path}' could be {' or '.join(files)}. Reading {newest}.")
    return newest


def _entries(check: Validator, source: Any) -> list[tuple[str, Any]]:
    if isinstance(source, Cell):
        return [(p.name, p) for p in source.get_parameters()]
    if isinstance(source, dict):
        return list(source.items())
    if isinstance(source, list | tuple):
        if all(isinstance(item, Parameter) for item in source):
            return [(p.name, p) for p in source]
        if all(isinstance(item, dict) and {"name", "data"} <= item.keys() for item in source):
            return [(item["name"], item["data"]) for item in source]
    allowed = "a Cell, a dict, or a list of Parameters or of {'name': ..., 'data': ...}"
    check.fail("save_obj", allowed, type(source).__name__, TypeError)


def _array(check: Validator, name: str, value: Any) -> NDArray[Any]:
    if isinstance(value, int | float | np.generic):
        value = np.asarray(value)
    tensor = as_tensor(value, check.operator, name)
    dtype = check.check_type_name(name, tensor.dtype, set(_DTYPES.values()))
    return np.asarray(tensor.asnumpy(), dtype.numpy, order="C")


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> str:
    crc = 0
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def _replace(path: str, pieces: Iterable[bytes]) -> None:
    """Writes beside `path` and renames, so that no reader or crash sees half a file."""
    folder = os.path.dirname(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    temporary = os.path.join(folder, f".checkpoint-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary)


def _read(check: Validator, path: str) -> dict[str, Entry]:
    def refuse(reason: str) -> ValueError:
        return ValueError(f"For '{check.operator}', the file '{path}' {reason}.")

    if not os.path.isfile(path):
        raise refuse("does not exist")
    with open(path, "rb") as file:
        content = file.read()
    if not content:
        raise refuse("is empty")
    if cipher := mindspore_file.cipher_of(content):
        raise refuse(f"is encrypted with {cipher}. Have MindSpore save it with no 'enc_key'")
    decode = mindspore_file.decode if mindspore_file.is_mindspores(content) else _decode_safetensors
    return decode(content, refuse)


def _encode_safetensors(values: Mapping[str, Entry]) -> bytes:
    from safetensors.numpy import save

    arrays = {name: value for name, value in values.items() if not isinstance(value, str)}
    texts = {_TEXT_PREFIX + name: text for name, text in values.items() if isinstance(text, str)}
    return save(arrays, {_VERSION_KEY: FORMAT_VERSION, **texts, _CHECKSUM_KEY: _checksum(arrays)})


def _decode_safetensors(content: bytes, refuse: Refuse) -> dict[str, Entry]:
    import safetensors

    deserialize: Any = safetensors.deserialize  # Its NumPy loader does not know bfloat16.
    try:
        entries = deserialize(content)
    except safetensors.SafetensorError as error:
        raise refuse(
            f"is damaged, or not in the safetensors format ({error}) or in MindSpore's"
        ) from None
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    metadata = header.get("__metadata__") or {}
    if (version := metadata.get(_VERSION_KEY, FORMAT_VERSION)) != FORMAT_VERSION:
        raise refuse(f"has format version {version}, and this msops reads {FORMAT_VERSION}")
    arrays = {}
    for name, entry in entries:
        if entry["dtype"] not in _DTYPES:
            raise refuse(f"holds '{name}' as {entry['dtype']}, a dtype that msops lacks")
        dtype = _DTYPES[entry["dtype"]].numpy
        arrays[name] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    if _CHECKSUM_KEY in metadata and metadata[_CHECKSUM_KEY] != _checksum(arrays):
        raise refuse("is damaged: its tensors do not match their checksum")
    texts = {
        k.removeprefix(_TEXT_PREFIX): v for k, v in metadata.items() if k.startswith(_TEXT_PREFIX)
    }
    return {**arrays, **texts}
