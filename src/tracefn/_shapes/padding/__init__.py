"""Exact padding: one program per bucket that gives the unpadded results at every size in it."""

from .arrays import bucket, cut_array, pad_array
from .padded_program import COVERED_PRIMITIVES, pad_program, why_not_paddable

__all__ = [
    "COVERED_PRIMITIVES",
    "bucket",
    "cut_array",
    "pad_array",
    "pad_program",
    "why_not_paddable",
]
