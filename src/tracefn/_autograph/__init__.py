"""Turns Python's `if`, `while` and `for` on traced values into `lax` control flow.

Start at `callables`. `rewriting` changes the source, and `operators` is what the result calls.
"""

from .._objects.classify import operator_packages
from .callables import convert, converted_source
from .context import note_unconverted
from .rewriting.source import register_source

operator_packages.append(__name__)
