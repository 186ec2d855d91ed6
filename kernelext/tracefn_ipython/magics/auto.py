"""`%tracefn auto`: gives the loops of ordinary cells their regions.

IPython goes on running each cell itself. An AST transformer only puts a question in front of each
top-level statement that may reach a loop:

    for i in range(50): w = step(w)     →    if not auto.run(7, 0): for i in range(50): …
    train(w)                            →    auto.take() if auto.run(7, 1) else train(w)

Here 7 numbers the cell's syntax tree. `run` looks at the values that the names have by then. If the
statement may gain, it runs the statement as part of a run cell, and returns True.
"""

import ast
import contextlib
import itertools
from collections.abc import Iterator, Sequence

from tracefn._notebook import frame_at_depth, reaches_a_loop

from .cell_options import parse_cell_line
from .cell_source import parse_at
from .run_form import DEFINITIONS, CellRunner
from .tracebacks import start_at_the_users_line

_ATTRIBUTE = "_tracefn_auto"
_AUTO = f"get_ipython().{_ATTRIBUTE}"
_TREES_KEPT = 16
_LOOPS = (ast.For, ast.While, ast.comprehension)
_IMPORTS = (ast.Import, ast.ImportFrom)
_ASYNCHRONOUS = (ast.Await, ast.AsyncFor, ast.AsyncWith)
_tree_numbers = itertools.count()


class AutoTransformer(ast.NodeTransformer):
    """The AST transformer behind `%tracefn auto`. The shell uses it only while that is on."""

    def __init__(self, runner: CellRunner) -> None:
        self._runner = runner
        self._shell = runner.shell
        self._trees: dict[int, Sequence[ast.stmt]] = {}
        """The statements of the latest cells, and of any `%time` in them, by number."""
        self._value: object = None
        self._is_paused = False

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves syntax trees alone during the block, which parses a `%%tracefn` cell."""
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
            # The attribute stays, since the rest of the running cell may still ask for it.
            vars(self._shell)[_ATTRIBUTE] = self

    def visit_Module(self, node: ast.Module) -> ast.Module:
        """Has each statement ask `run` first, unless the cell can reach no loop."""
        # Under any other setting, IPython shows values from within the statements that it runs.
        if self._is_paused or self._shell.ast_node_interactivity not in ("last_expr", "none"):
            return node
        values = map(self._shell.user_global_ns.get, _names_in(node))
        # What an import brings cannot be looked at yet, and may have a loop.
        if not (_contains(node, *_LOOPS, *_IMPORTS) or reaches_a_loop(values)):
            return node
        tree = next(_tree_numbers)
        self._trees[tree] = node.body
        self._trees.pop(tree - _TREES_KEPT, None)
        body = [
            _behind(f"{_AUTO}.run({tree}, {index})", statement)
            for index, statement in enumerate(node.body)
        ]
        return ast.Module(body, node.type_ignores)

    def run(self, tree: int, index: int) -> bool:
        """Runs one statement with its regions and returns True, or leaves it to the caller."""
        caller = frame_at_depth(1)
        # `%timeit` puts its statement in a function, whose variables a `Cell` cannot reach.
        if caller.f_locals is not self._shell.user_global_ns or tree not in self._trees:
            return False
        monitor = self._runner.monitor
        started = monitor.cells.current().run_cells
        if tree not in started:
            body = self._trees[tree]
            text = "\n".join(f"{node.lineno} {ast.unparse(node)}" for node in body)
            filename = caller.f_code.co_filename
            line = parse_cell_line("")
            started[tree] = self._runner.start(text, line, body, filename, is_automatic=True)
        cell = started[tree]
        statement = cell.statements[index]
        shown = statement.value if isinstance(statement, ast.Expr) else None
        statements = [] if shown else [statement]
        if not cell.may_gain(statements, shown):
            return False
        try:
            self._value = cell.run(statements, shown, monitor.following)
        except BaseException as error:
            start_at_the_users_line(self._shell, error)
            raise
        return True

    def take(self) -> object:
        """Returns the value of the expression that has just run, and keeps no reference to it."""
        value = self._value
        self._value = None
        return value


def _behind(question: str, statement: ast.stmt) -> ast.stmt:
    """Makes `statement` run only if `question` is false. One that cannot gain is left as it is."""
    is_magic = isinstance(statement, ast.Expr | ast.Assign) and (
        "get_ipython" in _names_in(statement)
    )
    if is_magic or isinstance(statement, DEFINITIONS) or _awaits(statement):
        return statement
    if not _contains(statement, *_LOOPS, ast.Call):
        return statement
    if isinstance(statement, ast.Expr):
        asking = parse_at(f"{_AUTO}.take() if {question} else 0", statement)
        asking.value.orelse = statement.value
    else:
        asking = parse_at(f"if not {question}: 0", statement)
        asking.body = [statement]
    return asking


def _contains(tree: ast.AST, *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in ast.walk(tree))


def _awaits(tree: ast.AST) -> bool:
    loops = (node for node in ast.walk(tree) if isinstance(node, ast.comprehension))
    return _contains(tree, *_ASYNCHRONOUS) or any(loop.is_async for loop in loops)


def _names_in(tree: ast.AST) -> list[str]:
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
