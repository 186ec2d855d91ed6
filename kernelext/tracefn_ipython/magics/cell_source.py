"""Parses and compiles a `%%tracefn` cell so that tracebacks, `inspect` and `%debug` find its lines.

IPython does all this for an ordinary cell. A cell magic is given only the text.
"""

import __future__

import ast
import copy
import functools
import inspect
import linecache
import textwrap
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from tracefn._notebook import Follow, MagicError, cut
from tracefn.autograph import register_source

from .annotations import make_parsable

_INDENT = 4
# Stands for the magic's own line, so that line numbers are those that the user sees.
_FIRST_LINE = "# %%tracefn\n"


class CellSource:
    """A cell's text and syntax tree, after IPython's transformations."""

    def __init__(self, shell: InteractiveShell, cell: str) -> None:
        """Dedents `cell`, applies IPython's transformations to it, and parses the result."""
        self.shell = shell
        lines = cell.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        first = next((line for line in lines if line.strip()[:1] not in ("", "#")), None)
        if first is None:
            raise MagicError("The cell is empty. Write the code below `%%tracefn`.")
        indent = first.removesuffix(first.lstrip())
        cell = "\n".join(line.removeprefix(indent) for line in lines)
        self._other_magic = first.strip() if first.lstrip().startswith("%%") else None
        if self._other_magic is None:
            self.text = shell.transform_cell(_FIRST_LINE + cell)
        else:  # IPython recognises a cell magic only on the first line.
            self.text = _FIRST_LINE + shell.transform_cell(cell[cell.index("%%") :])
        self._shown = self.text
        """The text that tracebacks and `inspect.getsource` show."""
        self.tree: ast.Module = shell.transform_ast(parse(make_parsable(self.text), "The cell"))
        last = self.tree.body[-1]
        line = self.text.split("\n")[(last.end_lineno or 1) - 1]
        self.ends_with_semicolon = line.encode()[last.end_col_offset :].lstrip().startswith(b";")

    def refuse_other_magic(self) -> None:
        """Raises if the cell starts with another cell magic, which only a run cell may."""
        if self._other_magic is not None:
            raise MagicError(f"`{cut(self._other_magic)}` cannot be nested inside `%%tracefn`.")

    @functools.cached_property
    def filename(self) -> str:
        """The file name under which IPython and `linecache` keep the cell's text."""
        result = self.shell.displayhook.exec_result
        number = getattr(result, "execution_count", None) or self.shell.execution_count
        filename: str = self.shell.compile.cache(self._shown, number)
        # Only `\n` ends a line for Python, but IPython also splits at form feeds and the like.
        lines = [f"{line}\n" for line in self._shown.split("\n")]
        linecache.cache[filename] = len(self._shown), None, lines, filename
        return filename

    def compile(self, tree: ast.Module | ast.Expression) -> CodeType:
        """Compiles part of the cell, and turns a `SyntaxError` into a `MagicError`."""
        mode = "exec" if isinstance(tree, ast.Module) else "eval"
        flags = future_flags(self.shell)
        try:
            code = compile(ast.fix_missing_locations(tree), self.filename, mode, flags, True)
        except SyntaxError as error:
            error.text = linecache.getline(self.filename, error.lineno or 0)
            raise _syntax_error("The cell", error) from None
        # In IPython, a `from __future__` import holds for the later cells too.
        self.shell.compile.flags |= code.co_flags & __future__.annotations.compiler_flag
        return code

    def run_plainly(self, body: list[ast.stmt], follow: Follow) -> object:
        """Runs statements as IPython would, and returns the value of a last expression."""
        *rest, last = body
        if isinstance(last, ast.Expr):
            codes = [self.compile(ast.Module(rest, [])), self.compile(ast.Expression(last.value))]
        else:
            codes = [self.compile(ast.Module(body, []))]
        for code in codes:
            with follow(code, False):
                value = eval(code, self.shell.user_global_ns, self.shell.user_ns)
        return value

    def as_function(self, node: ast.FunctionDef, header: str) -> Callable[..., object]:
        """Makes the Python function that has the cell as its body.

        `node` is `header` parsed as a def. A last expression becomes the function's result.
        """
        _refuse_star_imports(self.tree)
        # Indenting the text would change multi-line strings, so it serves for display only.
        _, _, lines = self.text.partition("\n")
        self._shown = f"def {header}:\n{textwrap.indent(lines, ' ' * _INDENT)}"
        node.body = _indented(self.tree.body)
        last = node.body[-1]
        if isinstance(last, ast.Expr):
            node.body[-1] = ast.copy_location(ast.Return(last.value), last)
        node.end_lineno = self.text.count("\n") + 1
        node.end_col_offset = 0
        scope: dict[str, Any] = {}
        exec(self.compile(ast.Module([node], [])), self.shell.user_global_ns, scope)
        function = scope[node.name]
        if inspect.isgeneratorfunction(function):
            raise MagicError("The cell has a `yield`, and a generator cannot be traced.")
        register_source(function.__code__, node)
        return function


def future_flags(shell: InteractiveShell) -> int:
    """Returns the compiler flags for the notebook's `from __future__` imports."""
    return shell.compile.flags & ~ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


def parse(source: str, what: str) -> ast.Module:
    """Parses what the user typed. `what` names it at the start of an error's message."""
    try:
        return ast.parse(source)
    except SyntaxError as error:
        raise _syntax_error(what, error) from None
    except (ValueError, RecursionError, MemoryError) as error:
        reason = str(error) or "it is nested too deeply"
        raise MagicError(f"{what} cannot be parsed: {reason}.") from None


def parse_at(text: str, place: ast.AST) -> Any:
    """Parses one statement of ours, and gives all its nodes the position of the user's `place`."""
    (statement,) = ast.parse(text).body
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


def _syntax_error(what: str, error: SyntaxError) -> MagicError:
    line = f" in line {error.lineno}" if what == "The cell" and error.lineno else ""
    text = f" (`{cut(error.text.strip())}`)" if error.text and error.text.strip() else ""
    return MagicError(f"{what} has a syntax error{line}{text}: {error.msg}.")


def _indented(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Copies statements, with the columns that they have in the text that is shown."""
    module = ast.Module(copy.deepcopy(list(body)), [])
    for node in ast.walk(module):
        if hasattr(node, "col_offset"):
            node.col_offset += _INDENT
            node.end_col_offset += _INDENT  # type: ignore[attr-defined]
    return module.body


def _refuse_star_imports(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            raise MagicError(
                f"`from {node.module} import *` in line {node.lineno} cannot be traced, since "
                "the names that it binds are not known. Name them, or move it to another cell."
            )
