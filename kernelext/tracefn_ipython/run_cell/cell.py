"""A run cell as a Function.

The notebook's arrays that the cell reads become its arguments. The names that it assigns come back
as results, and are then written to the notebook.
"""

import ast
import dataclasses
from collections.abc import Hashable
from typing import Any

import tracefn
from tracefn._notebook import (
    SHOWN,
    Bounded,
    FunctionOverview,
    holds_arrays,
    key_orders,
    parameter_of,
    printing_afterwards,
    read_by_helpers,
    suggest,
    wide_ints_computed_with,
    would_wrap,
)

from ..display.output import show
from ..magics.cell_options import CellLine
from ..magics.cell_source import CellSource, parse
from ..magics.definitions import make_function
from ..usage import MagicError
from .names import bound_names, notebook_reads, own_nodes, repeatable_definitions
from .rewriting import NameRoles, function_body

_BYPASS_THE_TRACE = {
    "get_ipython": "A magic or a shell command",
    "globals": "`globals()`",
    "exec": "`exec`",
    "eval": "`eval`",
}


class RunCell:
    """One cell's text, with a Function for each set of arguments that it has needed."""

    def __init__(self, source: CellSource, line: CellLine, cell: Hashable) -> None:
        self._source, self._line, self._cell = source, line, cell
        body = source.tree.body
        source.refuse_star_imports()
        _require_traceable(source.tree)
        self._assigned = list(dict.fromkeys(bound_names(source.tree)))
        self._reads = list(dict.fromkeys(notebook_reads(body)))
        self._definitions = repeatable_definitions(body)
        targets = (
            name
            for statement in body
            if statement not in self._definitions
            and not isinstance(statement, ast.Import | ast.ImportFrom | ast.ClassDef)
            for name in bound_names(statement)
        )
        self.name: str = line.flags.get("--name") or next(targets, "cell")
        self._functions: dict[tuple[tuple[str, ...], ...], tracefn.Function] = {}
        self._orders: Bounded[object, list[list[object]]] = Bounded()
        self._dynamic = list(map(parameter_of, line.options.dynamic))
        for name in (*self._dynamic, *line.static, *line.options.donate_argnames):
            if name not in self._reads:
                raise MagicError(f"The cell does not read `{name}`. {suggest(name, self._reads)}")

    def function(self) -> tuple[tracefn.Function, dict[str, Any]]:
        """The Function for the notebook as it now is, and its arguments."""
        namespace = self._source.shell.user_ns
        seen = read_by_helpers(self._reads, namespace)
        lent = tuple(name for name in self._assigned if seen is None or name in seen)
        # A name that the cell reads and also assigns must be a local, whatever it holds.
        always = {*self._assigned, *self._dynamic}
        if self._line.is_jit:
            numbers = (n for n in self._reads if type(namespace.get(n)) in (int, float, complex))
            always.update(name for name in numbers if name not in self._line.static)
        names = tuple(
            name
            for name in self._reads
            if name in namespace and (name in always or _is_tree_of_arrays(namespace[name]))
        )
        if (names, lent) not in self._functions:
            self._functions[names, lent] = self._define(names, lent)
        function, arguments = (
            self._functions[names, lent],
            {name: namespace[name] for name in names},
        )
        # A signature does not tell dicts apart by the order of their keys, but a cell can.
        orders = key_orders(arguments)
        keys = names, *map(frozenset, orders)
        if self._orders.get(keys, orders) != orders:
            function.clear_cache()
        self._orders.put(keys, orders, tracefn.config.max_cached_traces)
        return function, arguments

    def drop_outdated(self, but: tracefn.Function) -> None:
        """An earlier version of an edited cell must not keep the notebook's old arrays alive."""
        for function in self._functions.values():
            if function is not but:
                FunctionOverview(function).drop_outdated()

    def _define(self, parameters: tuple[str, ...], lent: tuple[str, ...]) -> tracefn.Function:
        source, options = self._source, self._line.options
        options = dataclasses.replace(
            options,
            dynamic=tuple(name for name in options.dynamic if parameter_of(name) in parameters),
            donate_argnames=tuple(name for name in options.donate_argnames if name in parameters),
        )
        defined = {name for statement in self._definitions for name in bound_names(statement)}
        results = [name for name in self._assigned if name not in defined]
        roles = NameRoles(parameters, options.donate_argnames, self._reads, lent, results)
        node = parse(f"def cell({', '.join(parameters)}): pass", "The cell").body[0]
        assert isinstance(node, ast.FunctionDef)
        node.name = "<module>"  # So tracebacks show its lines as they do those of a plain cell.
        fn = source.define(node, None, function_body(source.tree.body, roles))
        static = [name for name in self._line.static if name in parameters]
        return make_function(fn, self.name, self._line, options, static, self._cell or source.text)

    def run(self, function: tracefn.Function, arguments: dict[str, object]) -> Any:
        """Calls, writes the names back, and gives the value of a last expression."""
        shell = self._source.shell
        with printing_afterwards():
            outcome = function(*arguments.values())
        if wide := wide_ints_computed_with(function, list(arguments.values())):
            raise MagicError(
                f"The cell computes with `{wide}`, whose ints do not fit in JAX's 32 bits. Take "
                "them out under a name that it only reads, or run "
                '`jax.config.update("jax_enable_x64", True)`.'
            )
        values, rest = outcome.rest.unpack(outcome.arrays, arguments), outcome.rest
        shown = values.pop(SHOWN, None)
        statements = (s for s in self._source.tree.body if isinstance(s, ast.Delete))
        deleted = {*arguments, *(name for s in statements for name in bound_names(s))}
        for name in rest.unknown:
            if name in shell.user_ns and name != "_":
                raise TypeError(
                    f"What the cell leaves in `{name}` differs in type or shape between its "
                    f"run-time paths, so the notebook's `{name}` cannot be updated. Give it one "
                    f"type on every path, or end the cell with `del {name}`."
                )
        for name in deleted.intersection(rest.unbound):
            shell.user_ns.pop(name, None)
        shell.user_ns.update(values)
        if self._definitions:
            code, _ = self._source.compile_statements(self._definitions)
            exec(code, shell.user_global_ns, shell.user_ns)
        if (unknown := [name for name in rest.unknown if name != "_"]) and (
            "--quiet" not in self._line.flags
        ):
            show(f"Undefined, as run-time paths give them different types: {', '.join(unknown)}")
        return shown


def _require_traceable(tree: ast.Module) -> None:
    for node in own_nodes(tree):
        match node:
            case ast.Return() | ast.Global() | ast.Nonlocal():
                raise MagicError(
                    f"`{type(node).__name__.lower()}` in line {node.lineno} belongs in a function. "
                    "Give the cell a header, as in `%%tracefn predict(w, x)`."
                )
            case ast.Call(ast.Name(name)) if name in _BYPASS_THE_TRACE:
                raise MagicError(
                    f"{_BYPASS_THE_TRACE[name]} in line {node.lineno} would run only while the "
                    "cell is traced, and not see its names. Move it to another cell."
                )


def _is_tree_of_arrays(value: object) -> bool:
    try:
        return holds_arrays(value) and not would_wrap(value)
    except (TypeError, ValueError):
        return False
