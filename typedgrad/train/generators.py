"""The global random generators of Python and NumPy, on which users' steps and data sets draw."""

import random

import numpy as np
from numpy.typing import NDArray

_TWISTER = "MT19937"


def get_states() -> dict[str, NDArray[np.float64]]:
    """Each one's words, its place in them, and its spare normal number or NaN. f64 holds all."""
    _, words, spare = random.getstate()
    states = {"python": np.array([*words, np.nan if spare is None else spare], np.float64)}
    if (state := np.random.get_state(legacy=False))["bit_generator"] == _TWISTER:
        rest = state["state"]["pos"], state["gauss"] if state["has_gauss"] else np.nan
        states["numpy"] = np.append(state["state"]["key"].astype(np.float64), rest)
    return states


def set_states(states: dict[str, NDArray[np.float64]]) -> None:
    for name, values in states.items():
        words, spare = values[:-1].astype(np.uint32), float(values[-1])
        has_spare = not np.isnan(spare)
        if name == "python":
            random.setstate((3, tuple(words.tolist()), spare if has_spare else None))
        elif np.random.get_state(legacy=False)["bit_generator"] == _TWISTER:
            np.random.set_state((_TWISTER, words[:-1], int(words[-1]), int(has_spare), spare))
