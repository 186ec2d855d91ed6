"""Matches the arguments of a loaded function's call with one saved trace, or says why not.

The comparison is with the trace's entry in the manifest, since a file holds no `Signature`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from .._base.describe import array_text, cut, describe
from .._base.jax_types import is_symbolic
from .._compat.jax.settings import setting_text
from .._compat.jax.versions import InconclusiveDimensionOperation
from .._objects.containers import keys_in_order, label
from .._objects.keys import NUMBER_TYPES, is_array, is_numeric_array
from .._signatures.conversion import container_text, to_array, value_text
from .._signatures.leaf_types import ArrayType, array_type
from .._state.variable import Variable
from .sizes import is_met
from .trees import build, decode_key, header_text, take_apart
from .values import NotPlain, decode, decode_dtype, encode

# The settings that change an answer and mean the same in every version of JAX.
_SETTINGS = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
    "jax_random_seed_offset",
)


class Omitted:
    """The default of a loaded parameter. Each trace has the real default, if it was made for it."""

    def __repr__(self) -> str:
        return "<saved>"


class DoesNotFit(Exception):
    """Why a trace does not serve a call."""


class SizesDoNotFit(DoesNotFit):
    """A call fits a trace in all but a condition on its sizes."""


def relevant_settings() -> dict[str, str]:
    """Returns the current values of the JAX settings that a call must share with its trace."""
    return {name: setting_text(getattr(jax.config, name, None)) for name in _SETTINGS}


class CallMatch:
    """One call, matched with one trace. With `any_weakness`, weak and strong arrays are alike.

    - `inputs` has the call's arrays and Variables, by their number in the manifest.
    - `paths` has the place of each in the arguments, by the same number.
    - `sizes` has the value of each size variable.
    - `builders` can rebuild the classes that the call passed in, should the result hold one.
    """

    def __init__(
        self,
        trace: Mapping[str, Any],
        arguments: Mapping[str, object],
        stored: Callable[[Mapping[str, int]], Any],
        any_weakness: bool,
    ) -> None:
        """Matches the settings, the arguments and the sizes. Raises DoesNotFit at a mismatch."""
        self.trace = trace
        self.inputs: dict[int, Any] = {}
        self.paths: dict[int, str] = {}
        self.sizes: dict[str, int] = {}
        self.builders: dict[str, Callable[[list[object]], Any]] = {}
        self._stored = stored
        self._any_weakness = any_weakness
        self._variables: dict[int, tuple[Variable, str]] = {}
        self._sized_by: dict[str, str] = {}
        for name, now in relevant_settings().items():
            then = trace["settings"].get(name, now)
            if then != now:
                raise DoesNotFit(f"it was traced with {name}={then}, which is now {now}")
        for name in sorted(arguments.keys() - trace["arguments"].keys()):
            if not isinstance(arguments[name], Omitted):
                raise DoesNotFit(f"it was traced without `{name}`")
        for name, saved in trace["arguments"].items():
            self._argument(name, saved, arguments.get(name, Omitted()))
        for condition in trace["conditions"]:
            if not is_met(condition, self.sizes):
                raise SizesDoNotFit(f"it has no trace for these sizes: {condition['reason']}")

    def _argument(self, name: str, saved: Mapping[str, Any], value: object) -> None:
        """Matches one argument, or takes its saved default if the call left it out."""
        if not isinstance(value, Omitted):
            if "tree" not in saved:
                raise DoesNotFit(f"`{name}` was saved at its default, and has to be left out")
            self._tree(saved["tree"], value, name)
        elif "default" not in saved:
            raise DoesNotFit(f"`{name}` has to be given")
        else:
            for number, reference in saved["default"]:
                self._keep(number, self._stored(reference), name)

    def _tree(self, tree: Mapping[str, Any], value: Any, path: str) -> None:
        if "input" in tree:
            number = tree["input"]
            self._keep(number, self._typed(self.trace["inputs"][number], value, path), path)
        elif "literal" in tree:
            if not _is_literal(tree["literal"], value):
                raise _mismatch(path, describe(decode(tree["literal"])), value_text(value))
        else:
            self._container(tree, value, path)

    def _container(self, tree: Mapping[str, Any], value: object, path: str) -> None:
        """Matches a container with the saved `tree`: its type, keys, order and children."""
        wanted = tree["node"]
        saved_children = tree["children"]
        parts = None if is_array(value) else take_apart(value)
        if parts is None:
            raise _mismatch(path, _tree_text(tree), value_text(value))
        header, node, children = parts
        pairs = list(zip(node.keys, children, strict=True))
        if header["kind"] == wanted["kind"] == "dict" and header != wanted:
            # Keys that cannot be sorted come in an order that differs between processes.
            by_key = dict(zip(map(repr, header["keys"]), pairs, strict=True))
            if by_key.keys() == set(map(repr, wanted["keys"])):
                header = wanted
                pairs = [by_key[repr(key)] for key in wanted["keys"]]
        if header != wanted or len(pairs) != len(saved_children):
            given = {"node": header, "children": children}
            raise _mismatch(path, _tree_text(tree), _tree_text(given))
        if "order" in tree and list(map(encode, keys_in_order(value))) != tree["order"]:
            order = describe(list(map(decode, tree["order"])))
            raise DoesNotFit(f"`{cut(path)}` was traced with its keys in the order {order}")
        if "name" in header:
            self.builders[header_text(header)] = node.build
        for child_tree, (key, child) in zip(saved_children, pairs, strict=True):
            self._tree(child_tree, child, path + label(key))

    def _typed(self, wanted: Mapping[str, object], value: object, path: str) -> object:
        """Returns `value`, converted where the Function would, if its dtype and kind fit."""
        accepts = wanted["accepts"]
        dtype = decode_dtype(wanted["dtype"])
        if accepts == "variable":
            if not isinstance(value, Variable) or value.dtype != dtype:
                raise _mismatch(path, _input_text(wanted), value_text(value))
            return value
        if accepts == "convertible":
            if is_array(value) or not hasattr(value, "shape") or isinstance(value, Variable):
                try:
                    return to_array(ArrayType(None, dtype), path, value)
                except TypeError:
                    pass
        elif is_numeric_array(value) or (accepts == "number" and type(value) in NUMBER_TYPES):
            given = array_type(value)
            # An output is weak only if its inputs are, so another weakness might change its type.
            matters = self.trace["weak_types_matter"] or any(self.trace["weak_outputs"])
            alike = self._any_weakness and not matters
            if given.dtype == dtype and (alike or given.weak == wanted["weak"]):
                return value
            raise _mismatch(path, _input_text(wanted), str(given))
        raise _mismatch(path, _input_text(wanted), value_text(value))

    def _keep(self, number: int, value: Any, path: str) -> None:
        """Checks an array's shape, binds its named sizes, and keeps it as input `number`."""
        wanted = self.trace["inputs"][number]
        shape = getattr(value, "shape", ())
        if any(map(is_symbolic, shape)):
            # The enclosing Function takes this as its cue to trace for exact sizes.
            raise InconclusiveDimensionOperation(
                f"A loaded function needs exact sizes, but `{path}` has symbolic ones."
            )
        if len(shape) != len(wanted["shape"]):
            raise _mismatch(path, _input_text(wanted), value_text(value))
        for size, given in zip(wanted["shape"], shape, strict=True):
            if not isinstance(size, str):
                if size != given:
                    raise _mismatch(path, _input_text(wanted), value_text(value))
            elif self.sizes.setdefault(size, given) != given:
                raise SizesDoNotFit(
                    f"it has no trace in which a size of `{self._sized_by[size]}` "
                    f"({self.sizes[size]}) differs from one of `{path}` ({given})"
                )
            else:
                self._sized_by.setdefault(size, path)
        if wanted["accepts"] == "variable":
            self._check_aliasing(wanted, value, path)
        self.inputs[number] = value
        self.paths[number] = path

    def _check_aliasing(self, wanted: Mapping[str, Any], variable: Variable, path: str) -> None:
        """Checks that the same arguments share a Variable now as when the function was traced."""
        if variable.trainable != wanted["trainable"]:
            raise DoesNotFit(f"`{path}` was traced with trainable={wanted['trainable']}")
        for alias, (other, other_path) in self._variables.items():
            if (other is variable) != (alias == wanted["alias"]):
                then = "different Variables" if other is variable else "one Variable"
                raise DoesNotFit(f"`{other_path}` and `{path}` were traced as {then}")
        self._variables[wanted["alias"]] = variable, path
        if "variable" in wanted:
            if variable is not self._stored(wanted):
                raise DoesNotFit(f"`{path}` was traced as the loaded `{self._stored(wanted).name}`")
        elif any(self._stored(o) is variable for o in self.trace["operands"] if "variable" in o):
            raise DoesNotFit(f"`{path}` is also captured, but was traced as another Variable")


def _is_literal(data: Sequence[object], value: object) -> bool:
    try:
        return encode(value) == data
    except NotPlain:
        return False


def _mismatch(path: str, expected: str, given: str) -> DoesNotFit:
    return DoesNotFit(f"`{cut(path)}` expected {expected}, but received {given}")


def _input_text(wanted: Mapping[str, Any]) -> str:
    shape = [None if str(size).startswith("_") else size for size in wanted["shape"]]
    text = array_text(shape, wanted["dtype"])
    if wanted["accepts"] == "variable":
        return f"a Variable of {text}"
    return f"weak {text}" if wanted["weak"] else text


def _tree_text(tree: Mapping[str, Any]) -> str:
    """Describes a saved container for an error message."""
    header = tree["node"]
    if "name" not in header:
        without_children = {
            "node": header,
            "children": [{"literal": ["none"]}] * len(tree["children"]),
        }
        parts = take_apart(build(without_children, lambda _: None, {}))
        return container_text(parts[1]) if parts else header["kind"]
    fields = [str(decode_key(key)) for key in header["keys"]]
    fields += [f"{k}={describe(decode(v))}" for k, v in header.get("static", {}).items()]
    aux = None if header.get("static") else decode(header.get("aux", ["none"]))
    if aux not in (None, ()):
        fields.append(f"static {describe(aux)}")
    kind = "namedtuple" if header["kind"] == "namedtuple" else "class"
    return cut(f"the {kind} {header['name']}({', '.join(fields)})", 160)
