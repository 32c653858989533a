import numpy as np
import torch.nn.functional as F

from tests.nn.rows import twin
from tests.table.row import Row, floats, given

IMAGE = floats(2, 4, 7, 6)
SIGNAL = floats(2, 4, 9)
HOLED = given(
    [
        [
            [
                [1.0, np.inf, 2, 3, 4],
                [0, 5, -np.inf, 6, 7],
                [8, 9, 10, np.nan, 11],
                [-1, -2, -3, 12, 13],
            ]
        ]
    ]
)
TIED = given([[[[2.0, 2, 1, 1, 1], [2, 0, 1, 1, 1], [0, 3, 3, 0, 0], [3, 3, 0, 0, 0]]]])


def same_for_an_even_kernel(x, weight):
    return F.conv2d(F.pad(x, (1, 2, 0, 1)), weight)


ROWS = [
    twin("conv2d", IMAGE, floats(5, 4, 3, 3), floats(5)),
    twin("conv2d", floats(2, 16, 9, 8), floats(16, 16, 3, 3), padding=1).looser(3),
    twin("conv2d", IMAGE, floats(3, 4, 1, 1), floats(3), stride=2),
    twin("conv2d", IMAGE, floats(6, 2, 3, 2), floats(6), (2, 1), (1, 2), (1, 2), 2),
    twin("conv2d", IMAGE, floats(4, 1, 3, 3), None, 2, 1, groups=4),
    twin("conv2d", IMAGE, floats(8, 1, 5, 5), floats(8), padding="same", groups=4),
    twin("conv2d", IMAGE, floats(2, 4, 3, 3), padding="same", dilation=2),
    twin("conv2d", IMAGE, floats(2, 4, 7, 6), padding="valid"),
    twin("conv2d", IMAGE, floats(2, 4, 2, 2), stride=3, padding=3),
    Row("conv2d", same_for_an_even_kernel, IMAGE, floats(2, 4, 2, 4), padding="same"),
    twin("conv2d", floats(2, 4, 7, 6, grad=False), floats(2, 4, 3, 3)),
    twin("conv2d", IMAGE, floats(2, 4, 3, 3, grad=False), floats(2)),
    twin("conv2d", floats(1, 1, 1, 1), floats(1, 1, 1, 1), floats(1)),
    twin("conv2d", floats(0, 4, 5, 5), floats(2, 4, 3, 3), floats(2)),
    twin("conv2d", HOLED, floats(2, 1, 2, 2, grad=False)).rough(),
    twin("conv1d", SIGNAL, floats(6, 2, 3), floats(6), 2, 2, 2, 2),
    twin("conv1d", SIGNAL, floats(3, 4, 3), padding="same"),
    twin("conv_transpose2d", IMAGE, floats(4, 3, 2, 2), floats(3), stride=2),
    twin("conv_transpose2d", IMAGE, floats(4, 2, 3, 3), None, 1, 1),
    twin("conv_transpose2d", IMAGE, floats(4, 3, 3, 2), floats(6), (2, 3), 1, (1, 2), 2, (1, 2)),
    twin("conv_transpose2d", IMAGE, floats(4, 1, 3, 3), output_padding=1, dilation=2),
    twin("conv_transpose2d", floats(1, 2, 1, 1), floats(2, 3, 4, 4)),
    twin("conv_transpose2d", floats(0, 2, 3, 3), floats(2, 3, 2, 2), floats(3)),
    twin("conv_transpose1d", SIGNAL, floats(4, 3, 4), floats(3), 2, 1, 1),
    twin("max_pool2d", IMAGE, 2),
    twin("max_pool2d", IMAGE, 3, 2, 1),
    twin("max_pool2d", IMAGE, (3, 2), (1, 2), (1, 0), (2, 1)),
    twin("max_pool2d", IMAGE, 3, 2, ceil_mode=True),
    twin("max_pool2d", floats(1, 2, 5, 3), 2, 2, 1, ceil_mode=True),
    twin("max_pool2d", floats(1, 1, 1, 1), 2, ceil_mode=True),
    twin("max_pool2d", floats(0, 3, 4, 4), 2),
    twin("max_pool2d", TIED, 2, 1).rough(),
    twin("max_pool2d", HOLED, 2, 1).rough(),
    twin("max_pool1d", SIGNAL, 3, 2, 1, 2, ceil_mode=True),
    twin("avg_pool2d", IMAGE, 2),
    twin("avg_pool2d", IMAGE, 3, 2, 1),
    twin("avg_pool2d", IMAGE, 3, 2, 1, count_include_pad=False),
    twin("avg_pool2d", IMAGE, (4, 3), (3, 2), 1, ceil_mode=True),
    twin("avg_pool2d", IMAGE, 3, 2, 1, True, False),
    twin("avg_pool2d", IMAGE, 2, ceil_mode=True, divisor_override=3),
    twin("avg_pool2d", floats(0, 3, 4, 4), 2),
    twin("avg_pool2d", HOLED, 2, 1).rough(),
    twin("avg_pool1d", SIGNAL, 4, 3, 1, True, False),
    twin("adaptive_avg_pool2d", IMAGE, 1),
    twin("adaptive_avg_pool2d", IMAGE, (None, 3)),
    twin("adaptive_avg_pool2d", IMAGE, (3, 4)),
    twin("adaptive_avg_pool2d", floats(1, 2, 1, 3), 4),
    twin("adaptive_avg_pool2d", floats(0, 2, 5, 5), 3),
    twin("adaptive_avg_pool2d", HOLED, 3).rough(),
    twin("adaptive_avg_pool1d", SIGNAL, 4),
    twin("adaptive_max_pool2d", IMAGE, 1),
    twin("adaptive_max_pool2d", IMAGE, (3, 4)),
    twin("adaptive_max_pool2d", TIED, 3).rough(),
    twin("adaptive_max_pool2d", HOLED, 3).rough(),
    twin("adaptive_max_pool1d", SIGNAL, 4),
    twin("interpolate", IMAGE, scale_factor=2),
    twin("interpolate", IMAGE, (10, 4)),
    twin("interpolate", IMAGE, scale_factor=(1.7, 0.5)),
    twin("interpolate", IMAGE, (5, 11), mode="nearest-exact"),
    twin("interpolate", SIGNAL, 13),
    twin("interpolate", HOLED, scale_factor=2).rough(),
    twin("interpolate", IMAGE, scale_factor=2, mode="bilinear"),
    twin("interpolate", IMAGE, scale_factor=(1.7, 0.6), mode="bilinear"),
    twin("interpolate", IMAGE, (7, 13), mode="bilinear", align_corners=True),
    twin("interpolate", IMAGE, 1, mode="bilinear", align_corners=True),
    twin("interpolate", floats(1, 1, 1, 1), 3, mode="bilinear"),
    twin("interpolate", floats(0, 2, 3, 3), 4, mode="bilinear"),
    twin("interpolate", SIGNAL, 4, mode="linear"),
    twin("interpolate", IMAGE, (9, 5), mode="bicubic"),
    twin("interpolate", floats(1, 2, 2, 3, 2), scale_factor=1.5, mode="trilinear"),
]
