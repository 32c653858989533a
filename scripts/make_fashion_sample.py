"""Write the sample that the package ships: the first 200 + 50 pictures of each class.

python scripts/make_fashion_sample.py /usr/share/datasets/fashion-mnist
"""

import gzip
import struct
import sys
from pathlib import Path

import numpy as np

import typedgrad as tg

SAMPLE = Path(__file__).parent.parent / "typedgrad/data/sample"

data = tg.data.fashion_mnist(sys.argv[1])
for prefix, (images, labels), count in (("train", data.train, 200), ("t10k", data.test, 50)):
    rows = np.sort([np.flatnonzero(labels.numpy() == label)[:count] for label in range(10)], None)
    for kind, values in (("images", images.numpy()[rows, 0]), ("labels", labels.numpy()[rows])):
        header = struct.pack(f">HBB{values.ndim}I", 0, 0x08, values.ndim, *values.shape)
        packed = gzip.compress(header + values.astype(np.uint8).tobytes(), mtime=0)
        (SAMPLE / f"{prefix}-{kind}-idx{values.ndim}-ubyte.gz").write_bytes(packed)
