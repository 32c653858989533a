"""What `torch.save` writes: a pickle in which tensors are views of storages that lie beside it."""

import functools
import io
import itertools
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, NoReturn, cast

import numpy as np

from typedgrad.core.overflow import warn
from typedgrad.io import limits, pickled_numpy
from typedgrad.io.archives import Archive
from typedgrad.io.entries import Block, Entry
from typedgrad.io.files import Malformed, bytes_left, limit_header, need_bytes
from typedgrad.io.pickled_numpy import PickledArray
from typedgrad.io.plain_pickle import Instance, Makers, Name, Namespace, plain_dict, read_pickle
from typedgrad.io.values import BFLOAT16, count_elements, item_size

_MAGIC = 0x1950A86A20F9469CFC6C
_DEEPEST = 32
_BYTES_PER_ENTRY = 40  # What an entry counts as, beside its key.
_BARE_KEY = "tensor"
_CODES = {
    f"torch{place}.{kind}Storage": code
    for place in ("", ".cuda")
    for kind, code in {
        "Float": "f4", "Double": "f8", "Half": "f2", "BFloat16": BFLOAT16, "Long": "i8",
        "Int": "i4", "Short": "i2", "Char": "i1", "Byte": "u1", "Bool": "b1",
    }.items()
}  # fmt: skip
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


def _no_value(*arguments: object) -> None:
    return None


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
    **dict.fromkeys(("set", "frozenset"), _items),
    **dict.fromkeys(("bytes", "bytearray"), lambda data=b"", *encoding: data),
    **dict.fromkeys(("range", "xrange", "slice", "complex"), _no_value),
}
# Like text, these hold nothing that a Variable could.
_TEXT_LIKE = (
    *(f"{module}.{kind}Path" for module in ("pathlib", "pathlib._local")
      for kind in ("", "Posix", "Windows", "PurePosix", "PureWindows")),
    *(f"datetime.{kind}" for kind in ("date", "time", "datetime", "timedelta", "timezone")),
    "time.struct_time", "re._compile", "decimal.Decimal", "fractions.Fraction", "logging.getLogger",
)  # fmt: skip
_MAKERS: Makers = {
    **pickled_numpy.MAKERS,
    **dict.fromkeys(_TEXT_LIKE, _no_value),
    **dict.fromkeys(("argparse.Namespace", "types.SimpleNamespace"), Namespace),
    **{
        f"{old}.{name}": _BUILTINS[name]
        for old in ("builtins", "__builtin__")
        for name in _BUILTINS
    },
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
    "torch.serialization._get_layout": lambda *layout: _refuse("sparse"),
    "torch._utils._rebuild_meta_tensor_no_storage": lambda *layout: _refuse("meta"),
}


def zip_entries(archive: Archive, folder: str, path: str) -> dict[str, Entry]:
    if f"{folder}constants.pkl" in archive.members:
        raise Malformed("is a TorchScript program; save the model's state_dict() instead")
    marker = f"{folder}byteorder"
    order = ">" if marker in archive.members and archive.size(marker) == len("big") else "<"
    storages: dict[str, _Storage] = {}
    size = archive.size(f"{folder}data.pkl")
    with io.BufferedReader(cast("io.RawIOBase", archive.open(f"{folder}data.pkl"))) as pickled:
        root = read_pickle(pickled, size, _MAKERS, _collector(storages))
    found = _loadable(root, size, path)
    blocks = {}
    for turn, storage in enumerate(storages.values()):
        name = f"{folder}data/{storage.key}"
        need_bytes(storage.count * item_size(storage.code), archive.size(name))
        file = functools.partial(archive.resume, name)
        blocks[storage.key] = Block(
            storage.code, storage.count, file, 0, turn, order, has_checksum=True
        )
    return _as_entries(found, blocks)


def legacy_entries(file: IO[bytes], path: str) -> dict[str, Entry]:
    """The format before PyTorch 1.6: five pickles, then each storage after its length."""
    held = bytes_left(file)
    storages: dict[str, _Storage] = {}
    pickles = (read_pickle(file, held, _MAKERS, _collector(storages)) for _ in range(5))
    if next(pickles) != _MAGIC:
        raise Malformed("is a pickle, but not one that torch.save wrote")
    _, _, root, keys = pickles
    found = _loadable(root, file.tell(), path)
    is_list = type(keys) is list and all(type(key) is str for key in keys)
    if not is_list or sorted(keys) != sorted(storages):
        raise Malformed("is damaged: its list of storages does not match its tensors")
    blocks, end = {}, file.tell()
    for turn, key in enumerate(keys):
        blocks[key] = Block(storages[key].code, storages[key].count, lambda: file, end + 8, turn)
        end += 8 + storages[key].count * item_size(storages[key].code)
    need_bytes(end, held)
    for block in blocks.values():
        file.seek(block.start - 8)
        if struct.unpack("<q", file.read(8)) != (block.count,):
            raise Malformed(
                "is damaged: a storage does not have the length that its tensors expect"
            )
    return _as_entries(found, blocks)


def _collector(storages: dict[str, _Storage]) -> Callable[..., object]:
    def collect(
        tag: Any, kind: Any, key: Any, device: Any, count: Any = 0, view: Any = None
    ) -> object:
        if tag == "module":  # The older format gives a module's class with its source.
            return kind
        if not isinstance(kind, Name) or type(key) is not str or view is not None:
            raise TypeError("a storage has an unknown form")
        if kind.path not in _CODES:
            _refuse(_FOREIGN_STORAGES.get(kind.path, kind.path))
        storage = _Storage(key, _CODES[kind.path], count_elements((count,), "a storage"))
        if storages.setdefault(key, storage) != storage:
            raise ValueError("a storage has two dtypes or sizes")
        return storage

    return collect


def _loadable(root: object, pickle_size: int, path: str) -> dict[str, _Leaf]:
    """The tensors and numbers under dotted keys. Objects beside them are left out."""
    found: dict[str, _Leaf] = {}
    left_out: dict[str, str] = {}
    first_object = ""
    for key, value in _entries(root, pickle_size):
        if isinstance(value, Instance):
            left_out[key], first_object = value.path, first_object or value.path
        elif isinstance(value, int) and not -(2**63) <= value < 2**63:
            left_out[key] = "an integer that overflows i64"
        elif isinstance(value, _Tensor | float | int) or _is_numeric_array(value):
            if key in found:
                raise Malformed(f"holds two entries that would both have the key {key}")
            found[key] = value
        elif value is root:
            raise Malformed("holds a single value that is no tensor or number")
    if first_object and not any(isinstance(x, _Tensor | PickledArray) for x in found.values()):
        raise Malformed(
            f"holds {first_object} and no tensor beside it, and making that object could run code; "
            "save the model's state_dict() instead"
        )
    if left_out:
        shown = [f"{key} ({kind})" for key, kind in itertools.islice(left_out.items(), 5)]
        more = f" and {len(left_out) - 5:,} more" if len(left_out) > 5 else ""
        warn(
            f"{path} was loaded without {', '.join(shown)}{more}; "
            "to keep such things, save them as tensors or as a state_dict()"
        )
    return found


def _entries(root: object, pickle_size: int) -> Iterator[tuple[str, Any]]:
    """What lies inside the containers. A pickle can repeat or nest them without end."""
    allowed, spent = 100_000 + 100 * pickle_size, 0
    waiting: list[tuple[str, Any, int]] = [("", root, 0)]
    while waiting:
        path, value, depth = waiting.pop()
        if isinstance(value, Instance) and value.entries is not None:
            value = value.entries
        if type(value) not in (dict, list, tuple):
            yield path[1:] if depth else _BARE_KEY, value
            continue
        inside = []
        for key, item in value.items() if type(value) is dict else enumerate(value):
            inside.append((f"{path}.{key}", item, depth + 1))
            spent += _BYTES_PER_ENTRY + len(inside[-1][0])
            if spent > allowed or depth > _DEEPEST:
                raise Malformed("holds containers that repeat or nest without end")
            limit_header(spent, limits.HEADER_BYTES, "bytes of entries")
        waiting += reversed(inside)


def _is_numeric_array(value: object) -> bool:
    return isinstance(value, PickledArray) and value.is_numeric


def _as_entries(found: dict[str, _Leaf], blocks: dict[str, Block]) -> dict[str, Entry]:
    entry_of = functools.cache(PickledArray.entry)  # An array may stand under many keys.
    entries = {}
    for key, x in found.items():
        if isinstance(x, _Tensor):
            entries[key] = Entry(blocks[x.storage.key], x.shape, x.strides, x.offset)
        elif isinstance(x, PickledArray):
            entries[key] = entry_of(x)
        else:
            number = np.array(x)
            file = functools.partial(io.BytesIO, number.tobytes())
            entries[key] = Entry(Block(number.dtype.str[1:], 1, file, 0, 0, "="), (), ())
    return entries
