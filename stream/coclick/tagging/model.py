"""All trained parameters, versioned together."""

from dataclasses import dataclass

import numpy as np

from coclick.arrays.types import Array
from coclick.similarity.features import FEATURE_COUNT
from coclick.similarity.psvs import Psvs
from coclick.tagging.scoring.blend import Blend


@dataclass(frozen=True)
class Model:
    idf: Array
    psvs: Psvs
    blend: Blend
    # Assigned when the model is saved.
    id: str = "none"

    @classmethod
    def untrained(cls, dimensions: int = 200, as_printed: bool = False) -> Model:
        psvs = Psvs.untrained(dimensions, as_printed)
        return cls(np.ones(FEATURE_COUNT, np.float32), psvs, Blend())
