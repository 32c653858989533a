"""The kernels of a whole training step: one update of many parameters, and checks of ranges."""

import numpy as np
import pytest

from typedgrad.backends.contract import Backend
from typedgrad.backends.formula import Formula, sqrt
from typedgrad.context import observing
from typedgrad.jit.binding import _Collector

MOVE = Formula("move", lambda g, p, v, rate: (p - rate * g / sqrt(v + g * g), v + g * g))
SHAPES = [(1,), (0, 3), (2048,), (7, 5), (3, 2049), (), (300, 301), (33,)]


def rows(backend, dtype):
    values = np.random.default_rng(0)
    arrays = [backend.upload(values.random(x).astype(dtype)) for x in SHAPES for _ in range(3)]
    turned = [backend.upload(values.random((9, 4)).astype(dtype)).swapaxes(0, 1) for _ in range(5)]
    return [*arrays, *turned, backend.upload(values.random((4, 9)).astype(dtype))]


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("tied", [False, True])
def test_all_rows_at_once(tuned, dtype, tied):
    def repeated(backend, formula, arrays, scalars, dtype):
        put, launch = backend.repeated_update(formula, arrays, [7.0], dtype)
        put(*scalars)
        launch()

    found = []
    for update in (Backend.update, type(tuned).update, repeated):
        arrays = rows(tuned, {"f32": np.float32, "f64": np.float64}[dtype])
        if tied:
            arrays += arrays[18:21]
        update(tuned, MOVE, arrays, [0.1], dtype)
        found.append([tuned.download(x).tobytes() for x in arrays])
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64, np.float32, np.float64])
def test_a_check_stops_a_run_at_any_value_outside_its_range(tuned, dtype):
    x = tuned.upload(np.full((3, 4, 5), 2, dtype))
    values, view = tuned.download(x), x.narrow(1, 3, 2, -2).narrow(2, 0, 4).swapaxes(0, 2)
    with observing(collector := _Collector()):
        tuned.range_check(x, 0, 9, None)()
        tuned.range_check(view, 1, 3, 7)()
    run = tuned._prepare([launch.arguments for launch in collector.steps])
    for place in np.ndindex(values.shape):
        is_seen = place[1] % 2 and place[2] < 4
        for value, made in ((0, 2 * is_seen), (4, 2 * is_seen), (7, 0), (10, 1), (1, 0), (3, 0)):
            values[place] = value
            assert run() == made
