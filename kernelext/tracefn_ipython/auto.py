"""`%tracefn auto`: gives the loops of ordinary cells their regions.

IPython goes on running each cell. A top-level statement that may reach a loop becomes
`if not auto.run(number): statement`, and `run` takes it over only if it may gain.
"""

import ast
import contextlib
import sys
from collections.abc import Iterator, Sequence

from IPython.core.interactiveshell import InteractiveShell

from tracefn._notebook import Cell, Follow

from .magics.cell_options import parse_cell_line
from .run_cells import RunCells
from .tracebacks import start_at_the_users_line

_PATH = "__import__('IPython').get_ipython().magics_manager.registry['TraceFn'].session.auto"
_MAY_REACH_A_LOOP = (ast.For, ast.While, ast.comprehension, ast.Call)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_ASYNCHRONOUS = (ast.Await, ast.AsyncFor, ast.AsyncWith)


class Auto(ast.NodeTransformer):
    """One of the shell's `ast_transformers`, while it is on."""

    def __init__(self, shell: InteractiveShell, cells: RunCells, follow: Follow) -> None:
        self._shell = shell
        self._cells = cells
        self._follow = follow
        self._trees: list[Sequence[ast.stmt]] = []
        """The statements of the running cell, and those under any `%time` in it."""
        self._started: dict[int, Cell] = {}
        self._value: object = None
        self._is_paused = False

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """A context in which to parse a `%%tracefn` cell, which needs no help."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def switch(self, on: bool) -> None:
        transformers = self._shell.ast_transformers
        transformers[:] = [other for other in transformers if other is not self]
        if on:
            transformers.append(self)

    def end_cell(self) -> None:
        for cell in self._started.values():
            self._cells.end(cell)
        self._trees = []
        self._started = {}

    def visit_Module(self, node: ast.Module) -> ast.Module:
        if self._is_paused:
            return node
        self._trees.append(node.body)
        body = [self._asking(statement, index) for index, statement in enumerate(node.body)]
        return ast.Module(body, node.type_ignores)

    def _asking(self, statement: ast.stmt, index: int) -> ast.stmt:
        nodes = list(ast.walk(statement))
        names = {node.id for node in nodes if isinstance(node, ast.Name)}
        if isinstance(statement, _DEFINITIONS) or any(isinstance(x, _ASYNCHRONOUS) for x in nodes):
            return statement
        is_magic = "get_ipython" in names and isinstance(statement, ast.Expr | ast.Assign)
        if is_magic or not any(isinstance(node, _MAY_REACH_A_LOOP) for node in nodes):
            return statement
        running = f"{_PATH}.run({len(self._trees) - 1}, {index})"
        is_expression = isinstance(statement, ast.Expr)
        text = f"{_PATH}.take() if {running} else 0" if is_expression else f"if not {running}: 0"
        (asking,) = ast.parse(text).body
        for node in ast.walk(asking):
            ast.copy_location(node, statement)
        match asking, statement:
            case ast.Expr(ast.IfExp() as choice), ast.Expr(value):
                choice.orelse = value
            case ast.If(), _:
                asking.body = [statement]
        return asking

    def run(self, tree: int, index: int) -> bool:
        """Runs one statement with its regions, or says that the caller has to."""
        frame = sys._getframe(1)
        # `%timeit` puts its statement in a function.
        if frame.f_code.co_name != "<module>" or frame.f_locals is not self._shell.user_global_ns:
            return False
        if tree >= len(self._trees):
            return False
        if tree not in self._started:
            text = "\n".join(f"{s.lineno} {ast.unparse(s)}" for s in self._trees[tree])
            filename = frame.f_code.co_filename
            line = parse_cell_line("")
            self._started[tree] = self._cells.start(text, line, self._trees[tree], filename, True)
        cell = self._started[tree]
        statement = cell.statements[index]
        parts = ([], statement.value) if isinstance(statement, ast.Expr) else ([statement], None)
        if not cell.may_gain(*parts):
            return False
        try:
            self._value = cell.run(*parts, self._follow)
        except BaseException as error:
            start_at_the_users_line(self._shell, error)
            raise
        return True

    def take(self) -> object:
        """The value of the expression that has just run."""
        value = self._value
        self._value = None
        return value
