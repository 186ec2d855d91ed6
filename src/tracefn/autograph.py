"""Turns Python's `if`, `while` and `for` on traced values into `lax` control flow."""

from ._autograph.callables import convert, converted_source
from ._autograph.context import note_unconverted
from ._autograph.rewriting.source import register_source

__all__ = ["convert", "converted_source", "note_unconverted", "register_source"]
