"""Makes the Functions that `%%tracefn` defines, and updates those that `%autoreload` reloads."""

import ast
import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

from .._api.function import Function
from .._autograph import register_source
from .._base.jit_options import JitOptions
from .._base.options import Options
from .._signatures.binding import layers
from .errors import as_magic_error


@as_magic_error(TypeError, ValueError)
def define_function(
    fn: Callable[..., object],
    name: str,
    options: Options,
    jit_arguments: Mapping[str, Any] | None,
    static: Collection[str],
    checks_numerics: bool,
) -> Function:
    """Makes a cell's Function, which takes over from the last one that was defined as `name`.

    With `jit_arguments`, which are those of `jax.jit`, the Function has that one's conventions.
    The parameters in `static` are then static too.
    """
    if jit_arguments is not None:
        options = dataclasses.replace(
            options,
            jit=JitOptions.of(fn, jit_arguments).including(static, options.donate_argnames),
            autograph=False,
            donate_argnames=(),
            in_shardings=jit_arguments.get("in_shardings"),
            out_shardings=jit_arguments.get("out_shardings"),
        )
    function = Function(fn, spelling=options.spelling, **options.changed())
    function.__setstate__(name)
    definition = function._definition
    definition.checks_numerics = checks_numerics
    if definition.log.defined_as is None:  # A decorator has hidden the def's own name.
        definition.lineage.take_over(("__main__", name))
    return function


def register_definition(fn: object, node: ast.FunctionDef, filename: str) -> None:
    """Gives autograph the syntax tree of a cell's def, which `fn` is or wraps.

    The cell's text may not parse as Python, because of annotations such as `f32[]`.
    """
    for layer in layers(fn):
        code = getattr(layer, "__code__", None)
        if code is not None and code.co_filename == filename and code.co_name == node.name:
            register_source(code, node)


def reload_function(
    old: Function, new: Function, update_body: Callable[[object, object], bool]
) -> None:
    """Makes `old` do what `new` does.

    `update_body` is autoreload's way to patch one Python function in place. It says if it could.
    """
    after = new._definition
    # The guards see code that was updated in place, so the next call retraces and says why.
    is_updated = update_body(old._definition.fn, after.fn)
    vars(old).update(__doc__=new.__doc__, __signature__=vars(new)["__signature__"])
    for cache in old._caches():
        if not is_updated:
            cache.definition.fn = after.fn
            cache.clear("its module was reloaded")
        if cache.definition.options != after.options:
            cache.reconfigure(after.options, "its options were reloaded")
