"""Names for the choices that options take, for annotating your own code."""

from latred.fields.field import Layout
from latred.fields.noise import Kind as Noise
from latred.geometry.domain import Subset
from latred.storage.precision import Precision

__all__ = ["Layout", "Noise", "Precision", "Subset"]
