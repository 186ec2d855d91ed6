from .._objects.ownership import operator_packages
from .callables import convert, converted_source
from .context import note_unconverted
from .rewriting.source import register_source

__all__ = ["convert", "converted_source", "note_unconverted", "register_source"]


operator_packages.append(__name__)
