"""Array type aliases. Their dtypes let mypy distinguish keys from slots."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# Hashes of the ids of videos, contexts or tags. They are the same in every process.
Keys = NDArray[np.int64]
# Indices of videos in one process's catalogue, or -1 for an unknown video. Never persisted.
Slots = NDArray[np.int32]
