"""Lists what the installed tracefn offers: its names, their arguments, its magics and its flags."""

import dataclasses
import inspect
import re

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

import tracefn


def _parameters(value):
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters
    ]


def _members(name, kind):
    fields = (
        [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )
    inherited = dir(Exception) if issubclass(kind, Exception) else ()
    members = [m for m in {*dir(kind), *fields} if m[0] != "_" and m not in inherited]
    return {f"{name}.{member}": _parameters(getattr(kind, member, None)) for member in members}


def returned_values():
    """Objects that users get from the API, but whose classes they do not name."""
    f = tracefn.function(lambda v, x: v + x)
    variable = tracefn.Variable(1.0)
    with tracefn.record_ops() as log, tracefn.watch() as watch:
        f(variable, 1.0)
    function_type = f.concrete_functions[0].function_type
    return {
        "config": tracefn.config,
        "Function.compare()": f.compare(variable, 1.0),
        "ConcreteFunction.function_type": function_type,
        "ConcreteFunction.function_type.parameters[]": function_type.parameters["v"],
        "record_ops()": log,
        "record_ops().read()[]": log.read()[0],
        "watch()": watch,
    }


def public_names():
    """Each name, with its parameters as [name, kind, default] if it has any."""
    values = {name: getattr(tracefn, name) for name in tracefn.__all__}
    for module in ("autograph", "disk_cache"):
        home = getattr(tracefn, module)
        values |= {f"{module}.{name}": getattr(home, name) for name in home.__all__}
    found = {name: _parameters(value) for name, value in values.items()}
    for name, value in values.items():
        if isinstance(value, type):
            found |= _members(name, value)
    for name, value in returned_values().items():
        found |= _members(name, type(value))
    return dict(sorted(found.items()))


def magic_words(shell: InteractiveShell):
    """The commands and flags that `%tracefn --help` lists."""
    with capture_output() as captured:
        shell.run_line_magic("tracefn", "--help")
    text = captured.outputs[0].data["text/plain"]
    return sorted(set(re.findall(r"(?<!%)%tracefn [a-z]+|--[a-z-]+", text)))
