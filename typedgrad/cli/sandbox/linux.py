"""Has the Linux kernel refuse writes, by this process and by all that it starts.

Landlock guards the contents and names of files. It does not guard their modes, owners, times and
extended attributes, so a seccomp filter makes the calls that change those do nothing.
"""

import contextlib
import ctypes
import glob
import os
import stat
import struct
import sys

# From linux/landlock.h. These calls have the same numbers on all usual processors.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
_CHANGE_NAMES = sum(1 << bit for bit in range(4, 14))  # Remove, make, link and rename.
_SET_SECCOMP, _SET_NO_NEW_PRIVS = 22, 38

# For each processor: its AUDIT_ARCH, `truncate`, and the families of chmod, chown, utime and xattr.
_CALLS = {
    "x86_64": (0xC000003E, 76, [*range(90, 95), 132, 188, 189, 190, 197, 198, 199, 235, 260, 261,
                                268, 280, 452, 463, 466]),
    "aarch64": (0xC00000B7, 45, [5, 6, 7, 14, 15, 16, *range(52, 56), 88, 452, 463, 466]),
}  # fmt: skip
_PERMIT = 0x7467_6F6B


def permit() -> int | None:
    """The `dir_fd` that passes the filter. Beside an absolute path, it has no other effect."""
    return _PERMIT if sys.platform == "linux" else None


def confine(scratch: str) -> bool:
    """Allow writes only below `scratch` and to devices. False if this system cannot do that."""
    if sys.platform != "linux":
        return False
    version = _call("syscall", _CREATE_RULESET, 0, 0, 1)
    if version < 2:  # The first version forbids all renames between folders.
        return False
    write = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    # `multiprocessing` keeps its locks in /dev/shm.
    allowed = dict.fromkeys([scratch, "/dev/shm"], write | _CHANGE_NAMES)
    devices = [path for path in glob.glob("/dev/*") if stat.S_ISCHR(os.lstat(path).st_mode)]
    outputs = [path for path in ("/dev/stdout", "/dev/stderr") if os.path.isfile(path)]
    allowed |= dict.fromkeys([*devices, *outputs, "/dev/pts", "/dev/dri"], write)
    rules = _call("syscall", _CREATE_RULESET, struct.pack("Q", write | _CHANGE_NAMES), 8, 0)
    if rules < 0:
        return False
    for path, rights in allowed.items():
        with contextlib.suppress(OSError):
            place = os.open(path, os.O_PATH)
            _call("syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", rights, place), 0)
            os.close(place)
    _call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    is_confined = _call("syscall", _RESTRICT_SELF, rules, 0) == 0
    os.close(rules)
    if is_confined and (known := _CALLS.get(os.uname().machine)):
        processor, truncate, calls = known
        _ignore_calls(processor, calls if version >= 3 else [*calls, truncate])
    return is_confined


def _ignore_calls(processor: int, calls: list[int]) -> None:
    """They report success, so that a program like `tar` goes on."""
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    allow, succeed = 0x7FFF0000, 0x00050000
    # Each is (operation, steps to skip if true, steps to skip if false, operand).
    program = [
        (load, 0, 0, 4),  # The processor.
        (jump_if_equal, 0, len(calls) + 3, processor),
        (load, 0, 0, 16),  # The first argument.
        (jump_if_equal, len(calls) + 1, 0, _PERMIT),
        (load, 0, 0, 0),  # The call's number.
        *((jump_if_equal, len(calls) - done, 0, call) for done, call in enumerate(calls)),
        (give, 0, 0, allow),
        (give, 0, 0, succeed),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    _call("prctl", _SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)


def _call(function: str, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(x) if isinstance(x, int) else x for x in arguments]
    return int(getattr(ctypes.CDLL(None), function)(*words))
