"""The run form of `%%tracefn`: the cell runs now, traced, and running it again is another call.

The notebook's arrays that the cell reads become its arguments. The names that it assigns come back
as results, and are then written to the notebook.
"""

import ast
import dataclasses
from typing import Any

import tracefn
from tracefn._describe import suggest
from tracefn.signatures._binding import Argument
from tracefn.signatures._calls import describe_call

from . import _in_cell
from ._cell_options import CellLine
from ._cell_source import CellSource, parse
from ._definitions import make_function
from ._run_rewriting import bound_names, function_body, is_definition, notebook_reads, own_nodes
from ._usage import MagicError


class RunCell:
    """One cell's text, with a Function for each set of arguments that it has needed."""

    def __init__(self, source: CellSource, line: CellLine) -> None:
        self._source, self._line = source, line
        body = source.tree.body
        for node in own_nodes(source.tree):
            if isinstance(node, ast.Return | ast.Global | ast.Nonlocal):
                raise MagicError(
                    f"`{type(node).__name__.lower()}` in line {node.lineno} belongs in a function. "
                    "Give the cell a header, as in `%%tracefn predict(w, x)`."
                )
        self._assigned = list(dict.fromkeys(bound_names(source.tree)))
        self._reads = list(dict.fromkeys(notebook_reads(body)))
        self._definitions = [statement for statement in body if is_definition(statement)]
        targets = (
            name
            for statement in body
            if not (is_definition(statement) or isinstance(statement, ast.Import | ast.ImportFrom))
            for name in bound_names(statement)
        )
        self.name: str = line.flags.get("--name") or next(targets, "cell")
        self._functions: dict[tuple[str, ...], tracefn.Function] = {}
        for name in (*line.options.dynamic, *line.options.donate_argnames):
            if name not in self._reads:
                raise MagicError(f"The cell does not read `{name}`. {suggest(name, self._reads)}")

    def function(self) -> tuple[tracefn.Function, list[Any]]:
        """The Function for the notebook as it now is, and its arguments."""
        namespace = self._source.shell.user_ns
        # A name that the cell reads and also assigns must be a local, whatever it holds.
        always = {*self._assigned, *self._line.options.dynamic}
        names = tuple(
            name
            for name in self._reads
            if name in namespace and (name in always or _is_tree_of_arrays(namespace[name]))
        )
        if names not in self._functions:
            self._functions[names] = self._define(names)
        return self._functions[names], [namespace[name] for name in names]

    def _define(self, parameters: tuple[str, ...]) -> tracefn.Function:
        source, options = self._source, self._line.options
        defined = {name for statement in self._definitions for name in bound_names(statement)}
        results = [name for name in self._assigned if name not in defined]
        own_print = "print" in self._assigned or "print" in source.shell.user_ns
        body = function_body(source.tree.body, parameters, self._reads, results, not own_print)
        header = f"{self.name}({', '.join(parameters)})"
        node = parse(f"def {header}: pass", "The cell's name").body[0]
        assert isinstance(node, ast.FunctionDef)
        options = dataclasses.replace(
            options,
            dynamic=tuple(name for name in options.dynamic if name in parameters),
            donate_argnames=tuple(name for name in options.donate_argnames if name in parameters),
        )
        return make_function(source.define(node, header, body), self.name, self._line, options)

    def run(self, function: tracefn.Function, arguments: list[Any]) -> Any:
        """Calls, writes the names back, and gives the value of a last expression."""
        shell = self._source.shell
        try:
            with _in_cell.printing_afterwards():
                values = function(*arguments).values
        finally:
            _in_cell.stop_watching()
        values = {
            name: value.get() if isinstance(value, _in_cell.Kept) else value
            for name, value in values.items()
        }
        shown = values.pop("_tracefn_value", None)
        deleted = (s for s in self._source.tree.body if isinstance(s, ast.Delete))
        for name in {name for statement in deleted for name in bound_names(statement)}:
            values.setdefault(name, _in_cell.Unknown)
        for name, value in values.items():
            if value is _in_cell.Unknown:
                shell.user_ns.pop(name, None)
            else:
                shell.user_ns[name] = value
        if self._definitions:
            code, _ = self._source.compile_statements(self._definitions)
            exec(code, shell.user_global_ns, shell.user_ns)
        return shown


def _is_tree_of_arrays(value: Any) -> bool:
    try:
        return any(True for _ in describe_call([Argument("", value, ())]).exact.arrays())
    except (TypeError, ValueError):
        return False
