"""What each operating system says of the processor and the memory."""

import contextlib
import ctypes
import functools
import itertools
import os
import sys
import sysconfig


def architecture() -> str:
    """Such as "x86_64" or "aarch64". On Windows, `platform` would start a program to find it."""
    if sys.platform == "win32":
        return sysconfig.get_platform().removeprefix("win-")
    else:
        return os.uname().machine


def memory_bytes() -> int:
    if sys.platform == "win32":
        # A MEMORYSTATUSEX: its own size, the memory's, and six more words.
        status = (ctypes.c_uint64 * 8)(64)
        if not ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status):
            raise ctypes.WinError()
        return int(status[1])
    else:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def processor_name() -> str:
    return _processor().get("model name") or architecture()


def processor_identity() -> str:
    """The model and its features, since machines may share a cache folder."""
    keys = ("model", "model name", "flags", "Features", "CPU part", "isa", "cpu")
    known = [value for key, value in _processor().items() if key in keys]
    if not known:
        import platform

        known = [platform.node()]
    return " ".join([sys.platform, architecture(), *known])


@functools.cache
def _processor() -> dict[str, str]:
    """The first processor's description, under the keys of Linux's /proc/cpuinfo."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            import winreg

            path = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
            names = {"model name": "ProcessorNameString", "model": "Identifier"}
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
                return {ours: winreg.QueryValueEx(key, x)[0].strip() for ours, x in names.items()}
        elif sys.platform == "darwin":
            name, size = ctypes.create_string_buffer(256), ctypes.c_size_t(255)
            ask, wanted = ctypes.CDLL(None).sysctlbyname, b"machdep.cpu.brand_string"
            if not ask(wanted, name, ctypes.byref(size), None, ctypes.c_size_t(0)):
                return {"model name": name.value.decode(errors="replace")}
        else:
            with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as lines:
                pairs = (line.partition(":") for line in itertools.takewhile(str.strip, lines))
                return {key.strip(): value.strip() for key, _, value in pairs}
    return {}
