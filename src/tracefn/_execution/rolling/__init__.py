"""Rolls the turns of a Python loop back into a `scan`.

The body runs as Python does, and so unrolls. Its program is then searched for stretches that are
the same equations over and over, which proves that the turns are alike, and covers helpers,
comprehensions and a gradient's backward pass too. Start at `rewriting`.
"""

from .kinds import Kinds
from .repeats import FEWEST_TURNS, find_loops, positions_of
from .rewriting import rolled

__all__ = ["FEWEST_TURNS", "Kinds", "find_loops", "positions_of", "rolled"]
