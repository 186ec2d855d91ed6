"""Turns Python's `if`, `while` and `for` on traced values into `lax` control flow."""

from tracefn.autograph._callables import convert, converted_source
from tracefn.autograph._context import note_unconverted
from tracefn.autograph._source import register_source

__all__ = ["convert", "converted_source", "note_unconverted", "register_source"]
