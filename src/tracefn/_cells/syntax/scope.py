"""Compiles generated statements so that they see a cell's or a function's own variables."""

import ast
import dataclasses
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any, TypeVar

from ..._autograph.rewriting.source import define, parameters, register_source
from .names import bound_names, compile_again, names_in, tuple_of

PREFIX = "_tracefn_"
"""How the names in generated code begin."""
Cells = tuple[CellType, ...]
"""A running function's variables, in the order of `Scope.variables`."""
Generated = Callable[[Cells], Callable[..., Any]]
"""Generated code. Given the variables of one frame, it gives a function to call."""
_Node = TypeVar("_Node", bound=ast.AST)
_POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")


def placed(node: _Node, at: ast.AST) -> _Node:
    """Gives the generated parts of `node` the position of the user's code `at`."""
    return ast.fix_missing_locations(ast.copy_location(node, at))


@dataclasses.dataclass(frozen=True)
class Scope:
    """Where some statements stand: at the top of a cell, or in one of the user's functions."""

    filename: str
    namespace: dict[str, Any] = dataclasses.field(repr=False, compare=False)
    name: str = "<module>"
    qualname: str = ""
    first_line: int = 1
    variables: tuple[str, ...] = ()
    """The names that are not globals, sorted, as a closure has them."""
    free: tuple[str, ...] = ()
    """The variables that belong to a function around this one."""

    def with_variables(self, names: Iterable[str]) -> "Scope":
        return dataclasses.replace(self, variables=tuple(sorted({*self.variables, *names})))

    def capturing(self) -> list[ast.expr]:
        """The arguments that pass a frame's variables: a lambda that closes over them all."""
        if not self.variables:
            return []
        return [ast.Lambda(parameters((), {}), tuple_of(self.variables))]

    def read(self, name: str, cells: Cells) -> object:
        """A variable's value. Raises `LookupError` or `ValueError` if it has none."""
        if name in self.variables:
            return cells[self.variables.index(name)].cell_contents
        if name in self.namespace:
            return self.namespace[name]
        built_in = self.namespace["__builtins__"]
        return (built_in if isinstance(built_in, dict) else vars(built_in))[name]

    def is_for_a_local(self, error: NameError) -> bool:
        """Whether generated code raised it for a free variable, which is the user's local."""
        code = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)][-1]
        is_generated = code.co_name == self.name and error.name in code.co_freevars
        return is_generated and error.name not in self.free

    def compile(
        self, arguments: Iterable[str], body: Sequence[ast.stmt], constants: Mapping[str, object]
    ) -> Generated:
        """Code for `body` that reads and assigns this scope's names, and can name `constants`."""
        bound = (name for statement in body for name in bound_names(statement))
        assigned = [n for n in bound if n not in self.variables and not n.startswith(PREFIX)]
        declarations: list[ast.stmt] = [ast.Global(assigned)] if assigned else []
        if self.variables:
            declarations.append(ast.Nonlocal(list(self.variables)))
        used = [name for name in names_in(body) if name in constants]
        node = self._definition(parameters(arguments, {}), [*declarations, *body])
        # IPython numbers the lines that a traceback shows from where their function starts.
        node.lineno = self.first_line
        node.col_offset = 0
        code = self._compiled(node, [*self.variables, *used])
        own = tuple(CellType(constants[name]) for name in used)
        order = [[*self.variables, *used].index(name) for name in code.co_freevars]
        namespace = self.namespace

        def bind(cells: Cells) -> FunctionType:
            closure = tuple(map((cells + own).__getitem__, order))
            return FunctionType(code, namespace, None, None, closure)

        if self.variables:
            return bind
        function = bind(())
        return lambda _: function

    def function(
        self, arguments: ast.arguments, body: Sequence[ast.stmt], constants: Mapping[str, object]
    ) -> FunctionType:
        """A function with variables of its own, whose frames look like those of this scope."""
        node = self._definition(arguments, body)
        code = self._compiled(node, constants)
        register_source(code, node)
        closure = tuple(CellType(constants[name]) for name in code.co_freevars)
        return FunctionType(code, self.namespace, None, None, closure)

    def _definition(self, arguments: ast.arguments, body: Sequence[ast.stmt]) -> ast.FunctionDef:
        first = next(statement for statement in body if hasattr(statement, "lineno"))
        position = {name: getattr(first, name) for name in _POSITION}
        return ast.fix_missing_locations(define(self.name, arguments, list(body), position))

    def _compiled(self, node: ast.FunctionDef, free: Iterable[str]) -> CodeType:
        # Under its own name, the function would take the place of a global that has that name.
        inner = define(PREFIX, node.args, node.body, {})
        outer = define(PREFIX, parameters(free, {}), [ast.copy_location(inner, node)], {})
        module = ast.Module([placed(outer, node)], [])
        code = compile_again(module, self.filename)
        for _ in range(2):
            code = next(item for item in code.co_consts if isinstance(item, CodeType))
        inside = f"{self.qualname}.<locals>." if self.qualname else ""
        code = _renamed(code, f"{code.co_qualname}.<locals>.", inside)
        return code.replace(co_name=self.name, co_qualname=self.name)


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    """`code`, with the qualified names that its lambdas have in the plain cell."""
    constants = [_renamed(c, old, new) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.replace(co_consts=tuple(constants), co_qualname=code.co_qualname.replace(old, new))
