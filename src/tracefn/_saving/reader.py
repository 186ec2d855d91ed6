"""Turns a file's manifest into arrays, Variables and callables."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any, NoReturn

import jax
from jax import export

from .._base.describe import cut
from .._compat.jax.versions import as_runnable
from .._state.frames import init_scope
from .._state.variable import restored_variable
from .container import BadFile, part, unpack
from .loaded import LoadedFunction, LoadedSignature, LoadedTrace
from .matching import Omitted
from .programs import import_program
from .values import decode_array

_KINDS: Any = type(inspect.Parameter.KEYWORD_ONLY)


def read(path: str) -> Any:
    """Loads the file at `path`. A problem with its contents is a ValueError that names it."""
    try:
        manifest, data = unpack(path)
        with init_scope():
            reader = _Reader(manifest, data)
            if "function" in manifest:
                return reader.function(manifest["function"])
            return {key: reader.function(saved) for key, saved in manifest["functions"].items()}
    except BadFile as problem:
        raise ValueError(f"{path} {problem}") from problem.__cause__
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged: its manifest is not valid ({type(error).__name__}: "
            f"{cut(str(error), 200)}). Save it again."
        ) from error


class _Unreadable(Exception):
    """This version of JAX cannot read a program. The file's Variables and signatures still load."""


def _cannot_run(name: str, saved_with: object, *_: object) -> NoReturn:
    """Takes the place of a program that this version of JAX cannot read."""
    raise ValueError(
        f"`{name}` was saved with JAX {saved_with}, and JAX {jax.__version__} cannot read its "
        "program. Its `variables` and signatures have loaded: assign those values to the Variables "
        f"of your own `{name}`, call that to trace it again, and save it. Or use JAX {saved_with}."
    )


class _StoredValues:
    """The file's arrays and Variables. Unlike the reader, it does not hold the file's bytes."""

    def __init__(self, manifest: Mapping[str, Any], data: memoryview) -> None:
        self.arrays = [decode_array(a, part(data, a["data"])) for a in manifest["arrays"]]
        self.variables = [
            restored_variable(
                variable["name"], variable["trainable"], self.arrays[variable["array"]]
            )
            for variable in manifest["variables"]
        ]

    def __call__(self, reference: Mapping[str, int]) -> object:
        """Returns the array or Variable that the manifest refers to."""
        if "variable" in reference:
            return self.variables[reference["variable"]]
        return self.arrays[reference["array"]]


def _variable_numbers(signature: Mapping[str, Any]) -> list[int]:
    """The Variables that a signature captures, then those in its defaults or a method's object."""
    arguments = (saved for trace in signature["traces"] for saved in trace["arguments"].values())
    defaults = (reference for saved in arguments for _, reference in saved.get("default", ()))
    return [*signature["variables"], *(x["variable"] for x in defaults if "variable" in x)]


class _Reader:
    """Builds the functions of one file."""

    def __init__(self, manifest: Mapping[str, object], data: memoryview) -> None:
        self._data = data
        self._saved_with = manifest["jax"]
        self._stored = _StoredValues(manifest, data)

    def function(self, saved: Mapping[str, Any]) -> LoadedFunction:
        name = saved["name"]
        parameters = [
            inspect.Parameter(
                parameter["name"],
                _KINDS[parameter["kind"]],
                default=Omitted() if parameter["has_default"] else inspect.Parameter.empty,
            )
            for parameter in saved["parameters"]
        ]
        signatures = [
            LoadedSignature(
                signature["text"],
                signature["specs"],
                [self._stored.variables[number] for number in _variable_numbers(signature)],
                [self._trace(name, trace) for trace in signature["traces"]],
            )
            for signature in saved["signatures"]
        ]
        return LoadedFunction(name, inspect.Signature(parameters), signatures, self._stored)

    def _trace(self, name: str, trace: Mapping[str, Any]) -> LoadedTrace:
        try:
            run, used = import_program(
                name, trace["program"], trace["weak_outputs"], self._exported
            )
        except _Unreadable:
            return LoadedTrace(trace, functools.partial(_cannot_run, name, self._saved_with), ())
        return LoadedTrace(trace, run, frozenset(used))

    def _exported(self, span: list[int]) -> export.Exported:
        code = bytearray(part(self._data, span))
        try:
            exported = as_runnable(export.deserialize(code))
        except Exception as error:
            raise _Unreadable from error
        return exported
