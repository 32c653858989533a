import itertools

import numpy as np

from tests.nn.rows import twin
from tests.table.row import between, floats, given, integers

VOLUME, IMAGE = floats(2, 4, 5, 4, 3), floats(2, 5, 4, 3)
TIED = given(np.arange(24.0).reshape(1, 1, 4, 3, 2) % 5 // 3)
PADDINGS = ("zeros", "border", "reflection")
# The ends, the centres and the edges of pixels, at which ties and clipped gradients show.
MARKS = [-1.5, -1.0, -0.75, -0.5, 0.0, 0.25, 1.0, 2.0]
ON_MARKS = given([[[[x, y] for x in MARKS] for y in MARKS]])

ROWS = [
    twin("conv3d", VOLUME, floats(3, 4, 3, 3, 3), floats(3), padding=1),
    twin("conv_transpose3d", VOLUME, floats(4, 3, 2, 2, 2), floats(3), stride=2),
    twin("max_pool3d", VOLUME, 2),
    twin("avg_pool3d", VOLUME, (4, 3, 2), 2, 1, True, False),
    twin("adaptive_avg_pool3d", floats(1, 2, 1, 2, 3), 1),
    twin("adaptive_max_pool3d", VOLUME, (2, 3, 4)),
    twin("pixel_shuffle", floats(2, 8, 3, 2), 2),
    twin("pixel_unshuffle", floats(2, 1, 3, 4, 6), 2),
    twin("unfold", IMAGE, (2, 3), (2, 1), 1, (1, 2)),
    twin("fold", floats(2, 12, 8), (4, 3), (2, 3), (2, 1), 1, (1, 2)),
    twin("affine_grid", floats(2, 2, 3), (2, 1, 4, 3), False),
    twin("grid_sample", VOLUME, between(-1.2, 1.2, 2, 2, 3, 2, 3), align_corners=False),
]
# Each of these costs a device several builds, so tests/ops/test_volumes.py runs them.
MORE = [
    twin("conv3d", floats(1, 8, 3, 9, 12), floats(5, 8, 3, 3, 3), padding="same").looser(3),
    twin("conv3d", VOLUME, floats(6, 2, 2, 3, 2), floats(6), (2, 1, 2), (3, 1, 0), (3, 1, 1), 2),
    twin("conv3d", VOLUME, floats(3, 4, 1, 1, 1)),
    twin("conv3d", floats(1, 1, 1, 1, 1), floats(1, 1, 3, 1, 1), floats(1), padding=(1, 0, 0)),
    twin("conv3d", floats(0, 4, 3, 3, 3), floats(2, 4, 2, 2, 2), floats(2)),
    twin("conv_transpose3d", VOLUME, floats(4, 1, 3, 2, 3), None, (3, 1, 2), 1, (2, 0, 1), 4, 2),
    twin("conv_transpose3d", floats(0, 2, 1, 1, 1), floats(2, 3, 2, 2, 2), floats(3)),
    twin("max_pool3d", VOLUME, (2, 3, 2), 2, 1, (2, 1, 1), ceil_mode=True),
    twin("max_pool3d", TIED, 2, 1).rough(),
    twin("max_pool3d", floats(0, 1, 1, 1, 1), 1),
    twin("avg_pool3d", VOLUME, 2, ceil_mode=True, divisor_override=3),
    twin("adaptive_avg_pool3d", VOLUME, (3, None, 2)),
    twin("adaptive_max_pool3d", TIED, (3, 2, 1)).rough(),
    twin("interpolate", VOLUME, (3, 8, 4)),
    twin("interpolate", floats(0, 2, 1, 2, 2), 3, mode="trilinear", align_corners=True),
    twin("pixel_shuffle", integers(0, 9, 9, 1, 2), 3),
    twin("pixel_shuffle", floats(2, 0, 4, 1, 1, grad=False), 2),
    twin("pixel_unshuffle", floats(1, 1, 1), 1),
    twin("unfold", floats(1, 1, 1, 1), 1),
    twin("unfold", floats(0, 2, 3, 3), 2),
    twin("fold", floats(0, 4, 1), 2, 2),
    twin("affine_grid", floats(1, 3, 4), (1, 5, 2, 4, 3), True),
    twin(
        "grid_sample", floats(1, 1, 1, 1), between(-2, 2, 1, 2, 1, 2), "bicubic", "reflection", True
    ),
    twin("grid_sample", floats(0, 2, 3, 3), floats(0, 2, 2, 2), align_corners=False),
    twin("grid_sample", IMAGE, floats(2, 0, 2, 2), align_corners=False),
    twin("grid_sample", floats(1, 1, 5, 4), ON_MARKS, "nearest", "zeros", False).rough(),
    twin("grid_sample", floats(1, 1, 5, 5), ON_MARKS, "bilinear", "border", True).rough(),
    *(
        twin("grid_sample", x, between(-1.6, 1.6, 2, *points), mode, padding, bool(number % 2))
        for number, ((x, points, mode), padding) in enumerate(
            itertools.product(
                [(IMAGE, (3, 6, 2), "bicubic"), (VOLUME, (2, 3, 6, 3), "bilinear")], PADDINGS
            )
        )
    ),
]
