"""Exact padding: one program per bucket that gives the unpadded results at every size in it.

Start at `padded_program`, which applies the tables of rules. `arrays` pads and cuts the values.
"""

from .arrays import bucket, cut_array, pad_array
from .padded_program import pad_program, why_not_paddable
