"""What `tg.save` writes during `typedgrad check`, which diverts it to a temporary folder.

The file is sound safetensors, so the script can move it, or hand it to another library. Its header
holds a ticket, by which `tg.load` finds the very Variables that were saved.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from typedgrad.core.dry import script_check
from typedgrad.core.variable import Variable
from typedgrad.io import opening, safetensors_format
from typedgrad.io.files import PathLike

_SMALL_BYTES = 1 << 16  # Larger arrays read as zeros, and take no room on most disks.
_LARGEST_FILE = 1 << 30  # A copy of it would take that room, so a larger one is only a header.
_TICKET = re.compile(rb'"typedgrad_ticket":"(\w+)"')
_TICKET_WITHIN = 256  # Bytes from the start.


def keep(path: PathLike, state: Mapping[str, Variable], metadata: Mapping[str, str]) -> None:
    """Outside `typedgrad check` it does nothing."""
    saved = script_check.saved_states()
    if saved is None:
        return
    ticket, target = os.urandom(16).hex(), Path(path).expanduser().resolve()
    saved[ticket.encode()] = state
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        metadata = {safetensors_format.TICKET_KEY: ticket, **metadata}
        arrays = safetensors_format.write_header(file, state, metadata)
        if not is_whole(state):
            return
        for x in arrays:
            if x.raw.layout.nbytes <= _SMALL_BYTES:
                safetensors_format.write_values(file, x)
            else:
                file.seek(x.raw.layout.nbytes, os.SEEK_CUR)
        file.truncate()


def is_whole(state: Mapping[str, Variable]) -> bool:
    """Whether other libraries can read the file that `keep` writes for it."""
    return sum(x.raw.layout.nbytes for x in state.values()) <= _LARGEST_FILE


def kept(path: PathLike) -> Mapping[str, Variable] | None:
    """What `keep` got for the file that is now at this path."""
    saved = script_check.saved_states()
    if saved and os.path.isdir(os.path.expanduser(path)):
        path = opening.checkpoint_in(path)
    if not saved or not os.path.isfile(os.path.expanduser(path)):
        return None
    with open(os.path.expanduser(path), "rb") as file:
        ticket = _TICKET.search(file.read(_TICKET_WITHIN))
    return saved.get(ticket[1]) if ticket else None
