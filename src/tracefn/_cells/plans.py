"""Writes the code that runs a block's operations and spans, once they have been decided."""

import ast
from collections.abc import Iterable, Sequence

from .spans import Span
from .syntax.names import load, store, tuple_of, unpacking
from .syntax.operations import Operation
from .syntax.scope import PREFIX, placed

_RESULTS = f"{PREFIX}results"
_ERROR = f"{PREFIX}error"
EXCEPTION = f"{PREFIX}exception"
"""The name under which a plan finds `Exception`, which the notebook could have assigned."""


def attempt(span: Span, region: str) -> list[ast.stmt]:
    """The statements that get a span's results, and that change nothing if they raise."""
    call = ast.Call(load(region), list(map(load, span.arguments.values())), [])
    return [*span.ahead, placed(ast.Assign([store(_RESULTS)], call), span.work()[0].node)]


def commit(span: Span) -> list[ast.stmt]:
    """The statements that make a span's assignments."""
    stores = [ast.Assign([store(name)], load(value)) for name, value in span.stores.items()]
    statements = [unpacking(span.results, load(_RESULTS)), *stores]
    return [placed(statement, span.traced[-1].node) for statement in statements]


def release(names: Iterable[str], at: ast.AST) -> list[ast.stmt]:
    """Drops temporaries when Python would have, so that a file closes or an array is freed."""
    targets: list[ast.expr] = [store(name) for name in names]
    return [placed(ast.Assign(targets, ast.Constant(None)), at)] if targets else []


def with_fallback(
    span: Span, region: str, declined: str, operations: Sequence[Operation], plain: list[ast.stmt]
) -> list[ast.stmt]:
    """A span's statements in a plan. If its region raises, the `plain` ones run in their place.

    They run outside the handler, so that an error of theirs has no context of ours.
    """
    at = span.work()[0].node
    report = ast.Call(load(declined), [load(_ERROR)], [])
    handler = ast.ExceptHandler(load(EXCEPTION), _ERROR, [ast.Assign([store(_RESULTS)], report)])
    released = [name for operation in operations for name in operation.released]
    released += [part.results[0] for operation in operations for part in operation.loads]
    done = [*commit(span), *release([_RESULTS, *released], at)]
    is_declined = ast.Compare(load(_RESULTS), [ast.Is()], [ast.Constant(None)])
    statements = [
        ast.Try(attempt(span, region), [handler], [], []),
        ast.If(is_declined, plain, done),
    ]
    return [placed(statement, at) for statement in statements]


def returning(names: Iterable[str], at: ast.AST) -> ast.stmt:
    return placed(ast.Return(tuple_of(names)), at)
