"""A pytest plugin that gives each array a block of just its size, for AddressSanitizer to guard."""

import numpy as np

from typedgrad.backends.cpu import storage


def _exact(size, turn):
    memory = np.empty(size, np.uint8)
    return memory.ctypes.data, memory


storage.SMALL, storage._HUGE, storage._fresh = -1, 0, _exact
