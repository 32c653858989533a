from typing import BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

class SoundFileError(Exception): ...

def read(
    file: BinaryIO, *, dtype: Literal["float32"], always_2d: bool = False
) -> tuple[NDArray[np.float32], int]: ...
