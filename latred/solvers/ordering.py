"""A field as the flat vector that a matrix acts on, in the order of `to_numpy()`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from latred import Field, LatticeField


class Ordering:
    """Between single or double fields like `model`, and flat arrays on their device.

    A parity field's vector holds its own sites. With `padded` it holds the others too, as zeros.
    """

    def __init__(self, model: Field, padded: bool = False) -> None:
        self.length = math.prod(model.shape)
        self._places: Any = None  # of the field's sites among the vector's
        if isinstance(model, LatticeField) and (model.subset == "full" or padded):
            extents = (model.ls or 1, *model.lattice.local_dims[::-1])
            numbers = np.arange(math.prod(extents)).reshape(extents)
            places = LatticeField.from_numpy(
                model.lattice, numbers, device=model.device, subset=model.subset, ls=extents[0]
            )
            self._places = places.data.astype(np.int64).reshape(-1)
            self._shape = numbers.size, self.length // model.sites
            self.length = math.prod(self._shape)

    def flatten(self, field: Field) -> Any:
        """The vector, which is a view of the field if their orders agree."""
        if self._places is None:
            return field.data.reshape(-1)
        vector = np.zeros_like(field.data, shape=self._shape, order="C")  # CuPy's, for its arrays
        vector[self._places] = field.data.reshape(-1, self._shape[1])
        return vector.reshape(-1)

    def fill(self, field: Field, vector: Any) -> None:
        """Set the field from a vector on its device or on the host."""
        data = field.data
        if isinstance(vector, np.ndarray):
            vector = np.asarray(vector, data.dtype)
            if not isinstance(data, np.ndarray):
                vector = Field(vector).to(device=field.device).data
        if self._places is not None:
            vector = vector.reshape(self._shape)[self._places]
        field.data = vector.reshape(data.shape)
