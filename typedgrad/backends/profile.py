"""`tg.profile()`: the time that each kernel takes, and what moves between host and device."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from typedgrad.backends.array import Array, Layout
from typedgrad.backends.devices import Device, routed_to
from typedgrad.backends.dtypes import ITEM_SIZES
from typedgrad.backends.formula import Formula
from typedgrad.backends.fused import Fused
from typedgrad.backends.program import lower

if TYPE_CHECKING:
    from typedgrad.backends.contract import Backend


class Transfer(NamedTuple):
    """One copy between the host and a device."""

    direction: Literal["upload", "download"]
    device: Device
    dtype: str
    shape: tuple[int, ...]
    nbytes: int


class _Active(threading.local):
    profiles: tuple[Any, ...] = ()


_active = _Active()


def note_transfer(direction: Literal["upload", "download"], x: Layout) -> None:
    for report in _active.profiles:
        report.transfers.append(Transfer(direction, x.device, x.dtype, x.shape, x.nbytes))
