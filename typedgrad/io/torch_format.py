"""What `torch.save` writes: a pickle in which tensors are views of storages that lie beside it."""

import io
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import IO, Any, NoReturn

import numpy as np

from typedgrad.backends.array import Array
from typedgrad.backends.devices import Device
from typedgrad.core.state_dicts import from_host
from typedgrad.core.variable import Variable
from typedgrad.io import pickled_numpy
from typedgrad.io.archives import Archive
from typedgrad.io.files import Malformed, bytes_left, need_bytes
from typedgrad.io.pickled_numpy import PickledArray
from typedgrad.io.plain_pickle import Makers, Name, plain_dict, read_pickle
from typedgrad.io.values import BFLOAT16, count_elements, item_size, read_values

_MAGIC = 0x1950A86A20F9469CFC6C
_DEEPEST = 32
_CODES = {
    f"torch{place}.{kind}Storage": code
    for place in ("", ".cuda")
    for kind, code in {
        "Float": "f4", "Double": "f8", "Half": "f2", "BFloat16": BFLOAT16, "Long": "i8",
        "Int": "i4", "Short": "i2", "Char": "i1", "Byte": "u1", "Bool": "b1",
    }.items()
}  # fmt: skip
_DTYPES = (
    "float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2", "bool", "int8",
    "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "complex64", "complex128",
)  # fmt: skip
_FOREIGN_STORAGES = {
    **{f"torch.Complex{kind}Storage": "complex" for kind in ("Float", "Double")},
    **{f"torch.Q{kind}Storage": "quantized" for kind in ("Int8", "UInt8", "Int32")},
    "torch.storage.UntypedStorage": "float8 or wide unsigned",
}


@dataclass(frozen=True)
class _Storage:
    key: str
    code: str
    count: int


@dataclass(frozen=True)
class _Tensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


_Leaf = _Tensor | PickledArray | float


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any, *rest: Any) -> _Tensor:
    count = count_elements(shape, "a tensor")
    if not isinstance(storage, _Storage) or len(strides) != len(shape):
        raise TypeError("a tensor has no storage, or the wrong number of strides")
    if any(type(number) is not int or not 0 <= number < 2**56 for number in (offset, *strides)):
        raise ValueError("a tensor has an impossible offset or stride")
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if count and last >= storage.count:
        raise Malformed("is damaged: a tensor reaches beyond its storage")
    if any(rest[2:]):
        raise Malformed("holds a lazily negated or conjugated tensor; save its clone()")
    return _Tensor(storage, offset if count else 0, tuple(shape), tuple(strides))


def _first(value: object = None, *rest: object) -> object:
    return value


def _items(items: object = (), *rest: object) -> list[object]:
    return items if type(items) is list else []


def _with_attributes(rebuild: object, kind: object, arguments: Any, attributes: object) -> _Tensor:
    if rebuild != Name("torch._utils._rebuild_tensor_v2"):
        raise TypeError("a tensor with attributes has an unknown form")
    return _tensor(*arguments)


def _refuse(kind: str) -> NoReturn:
    raise Malformed(
        f"holds a {kind} tensor, which typedgrad does not load; convert it or leave it out"
    )


_BUILTINS: Makers = {
    **dict.fromkeys(("list", "dict", "int", "long", "float")),  # What a defaultdict makes.
    **dict.fromkeys(("set", "frozenset"), _items),
    **dict.fromkeys(("bytes", "bytearray"), lambda data=b"", *encoding: data),
}
_MAKERS: Makers = {
    **pickled_numpy.MAKERS,
    **{
        f"{old}.{name}": _BUILTINS[name]
        for old in ("builtins", "__builtin__")
        for name in _BUILTINS
    },
    **dict.fromkeys([*_CODES, *_FOREIGN_STORAGES, *(f"torch.{name}" for name in _DTYPES)]),
    **dict.fromkeys(("torch.Tensor", "torch.nn.parameter.Parameter")),
    "collections.defaultdict": lambda *factory: {},
    "collections.deque": _items,
    "collections.OrderedDict": plain_dict,
    "collections.Counter": plain_dict,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    "torch._tensor._rebuild_from_type_v2": _with_attributes,
    "torch.torch_version.TorchVersion": _first,
    **dict.fromkeys(("torch.Size", "torch.device", "_codecs.encode"), _first),
    # These are refused by their storages, or when they are called.
    **dict.fromkeys(("torch._utils._rebuild_tensor_v3", "torch._utils._rebuild_qtensor")),
    "torch._utils._rebuild_sparse_tensor": None,
    "torch.serialization._get_layout": lambda *layout: _refuse("sparse"),
    "torch._utils._rebuild_meta_tensor_no_storage": lambda *layout: _refuse("meta"),
}


def read_zip(archive: Archive, folder: str, device: Device) -> dict[str, Variable]:
    if f"{folder}constants.pkl" in archive.members:
        raise Malformed("is a TorchScript program; save the model's state_dict() instead")
    marker = f"{folder}byteorder"
    order = ">" if marker in archive.members and archive.read(marker) == b"big" else "<"
    pickled = archive.read(f"{folder}data.pkl")
    storages: dict[str, _Storage] = {}
    root = read_pickle(io.BytesIO(pickled), len(pickled), _MAKERS, _collector(storages))
    found = _leaves(root, len(pickled))
    for storage in storages.values():
        held = archive.size(f"{folder}data/{storage.key}")
        need_bytes(storage.count * item_size(storage.code), held)

    def read(storage: _Storage) -> Array:
        with archive.open(f"{folder}data/{storage.key}") as file:
            return from_host(read_values(file, storage.code, storage.count, order))._array

    return _variables(found, storages.values(), read, device)


def read_legacy(file: IO[bytes], device: Device) -> dict[str, Variable]:
    """The format before PyTorch 1.6: five pickles, then each storage after its length."""
    held = bytes_left(file)
    storages: dict[str, _Storage] = {}
    pickles = (read_pickle(file, held, _MAKERS, _collector(storages)) for _ in range(5))
    if next(pickles) != _MAGIC:
        raise Malformed("is a pickle, but not one that torch.save wrote")
    _, _, root, keys = pickles
    found = _leaves(root, file.tell())
    is_list = type(keys) is list and all(type(key) is str for key in keys)
    if not is_list or sorted(keys) != sorted(storages):
        raise Malformed("is damaged: its list of storages does not match its tensors")
    starts, end = {}, file.tell()
    for key in keys:
        starts[key] = end
        end += 8 + storages[key].count * item_size(storages[key].code)
    need_bytes(end, held)

    def read(storage: _Storage) -> Array:
        file.seek(starts[storage.key])
        if struct.unpack("<q", file.read(8)) != (storage.count,):
            raise Malformed(
                "is damaged: a storage does not have the length that its tensors expect"
            )
        return from_host(read_values(file, storage.code, storage.count))._array

    return _variables(found, [storages[key] for key in keys], read, device)


def _collector(storages: dict[str, _Storage]) -> Callable[..., _Storage]:
    def collect(_: Any, kind: Any, key: Any, device: Any, count: Any, view: Any = None) -> _Storage:
        if not isinstance(kind, Name) or type(key) is not str or view is not None:
            raise TypeError("a storage has an unknown form")
        if kind.path in _FOREIGN_STORAGES:
            _refuse(_FOREIGN_STORAGES[kind.path])
        storage = _Storage(key, _CODES[kind.path], count_elements((count,), "a storage"))
        if storages.setdefault(key, storage) != storage:
            raise ValueError("a storage has two dtypes or sizes")
        return storage

    return collect


def _leaves(root: object, pickle_size: int) -> dict[str, _Leaf]:
    """The tensors and numbers under dotted keys. A pickle can repeat or nest without end."""
    if not isinstance(root, dict | list | tuple):
        raise Malformed("holds a single value, not a dict of tensors such as a state_dict()")
    found: dict[str, _Leaf] = {}
    budget = 100_000 + 100 * pickle_size
    waiting: list[tuple[str, Any, int]] = [("", root, 0)]
    while waiting:
        path, value, depth = waiting.pop()
        if _is_leaf(value):
            if path[1:] in found:
                raise Malformed(f"holds two entries that would both have the key {path[1:]}")
            found[path[1:]] = value
        elif type(value) in (dict, list, tuple):
            for key, item in reversed(
                list(value.items() if type(value) is dict else enumerate(value))
            ):
                waiting.append((f"{path}.{key}", item, depth + 1))
                budget -= 20 + len(waiting[-1][0])
                budget -= 10 * len(item.data) if isinstance(item, PickledArray) else 0
                if budget < 0 or depth > _DEEPEST:
                    raise Malformed("holds containers that repeat or nest without end")
    return found


def _is_leaf(value: object) -> bool:
    if isinstance(value, PickledArray):
        return value.is_numeric
    return isinstance(value, _Tensor | float) or (isinstance(value, int) and abs(value) < 2**63)


def _variables(
    found: dict[str, _Leaf],
    storages: Iterable[_Storage],
    read: Callable[[_Storage], Array],
    device: Device,
) -> dict[str, Variable]:
    """Reads one storage at a time, in the order given. On the CPU, its tensors go on sharing it."""
    loaded: dict[str, Variable] = {}
    views: dict[_Storage, dict[str, _Tensor]] = {}
    for key, x in found.items():
        if isinstance(x, _Tensor):
            views.setdefault(x.storage, {})[key] = x
        else:
            values = x.values() if isinstance(x, PickledArray) else np.array(x)
            loaded[key] = from_host(values).to(device)
    for storage in filter(views.__contains__, storages):
        whole = read(storage)
        for key, x in views[storage].items():
            loaded[key] = Variable(whole.view(x.shape, x.strides, x.offset)).to(device)
        del whole
    return {key: loaded[key] for key in found}
