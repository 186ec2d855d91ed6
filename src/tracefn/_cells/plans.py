"""Writes the code that runs a block's operations and spans, once they have been decided."""

import ast
import functools
from collections.abc import Callable, Iterable, Sequence

from .decisions import Decisions, RegionCall, Step
from .spans import Span
from .syntax.names import load, store, tuple_of, unpacking
from .syntax.operations import Operation
from .syntax.scope import PREFIX, Generated, placed

_RESULTS = f"{PREFIX}results"
_ERROR = f"{PREFIX}error"
_EXCEPTION = f"{PREFIX}exception"  # The notebook could have assigned `Exception`.


def of_operation(decisions: Decisions, operation: Operation) -> Generated:
    """A function from an operation's operands to its results."""
    statement, constants = decisions.in_python(operation)
    body = [statement, _returning(operation.results, operation.node)]
    return decisions.context.scope.compile(operation.operands, body, constants)


def of_span(
    decisions: Decisions, call: RegionCall, given: Sequence[str], kept: Sequence[str]
) -> Generated:
    """A function from the temporaries before a span to those that it leaves."""
    constants: dict[str, object] = {}
    last = call.span.traced[-1].node
    body = [*_attempt(call, constants), *_commit(call.span), _returning(kept, last)]
    return decisions.context.scope.compile(given, body, constants)


def of_block(
    decisions: Decisions, steps: Sequence[Step], declined: Callable[[Span, Exception], None]
) -> Generated:
    """A block's plan. If a region raises, `declined` hears of it and the span runs as Python."""
    body: list[ast.stmt] = []
    constants: dict[str, object] = {_EXCEPTION: Exception}

    def in_python(operations: Sequence[Operation]) -> list[ast.stmt]:
        statements = []
        for operation in operations:
            statement, named = decisions.in_python(operation)
            statements += [statement, *_release(operation.released, operation.node)]
            constants.update(named)
        return statements

    for step in steps:
        if isinstance(step, Operation):
            body += in_python([step])
            continue
        span = step.span
        at = span.traced[0].node
        inside = decisions.operations[span.start : span.end]
        listener = f"{PREFIX}declined{span.start}"
        constants[listener] = functools.partial(declined, span)
        report = ast.Assign([store(_RESULTS)], ast.Call(load(listener), [load(_ERROR)], []))
        handler = ast.ExceptHandler(load(_EXCEPTION), _ERROR, [report])
        body.append(placed(ast.Try(_attempt(step, constants), [handler], [], []), at))
        released = [name for operation in inside for name in operation.released]
        released += [part.results[0] for operation in inside for part in operation.loads]
        done = [*_commit(span), *_release([_RESULTS, *released], at)]
        # The Python runs outside the handler, so that an error of its own has no context of ours.
        is_declined = ast.Compare(load(_RESULTS), [ast.Is()], [ast.Constant(None)])
        body.append(placed(ast.If(is_declined, in_python(inside), done), at))
    body.append(_returning(filter(None, [decisions.result]), decisions.operations[-1].node))
    return decisions.context.scope.compile((), body, constants)


def _attempt(call: RegionCall, constants: dict[str, object]) -> list[ast.stmt]:
    """The statements that get a span's results, and that change nothing if they raise."""
    span = call.span
    name = f"{PREFIX}region{span.start}"
    constants[name] = call.region.call
    constants.update(span.expected)
    results = ast.Call(load(name), [load(given) for given in span.arguments.values()], [])
    return [*span.ahead, placed(ast.Assign([store(_RESULTS)], results), span.work()[0].node)]


def _commit(span: Span) -> list[ast.stmt]:
    """The statements that make a span's assignments."""
    stores = [ast.Assign([store(name)], load(value)) for name, value in span.stores.items()]
    statements = [unpacking(span.results, load(_RESULTS)), *stores]
    return [placed(statement, span.traced[-1].node) for statement in statements]


def _release(names: Iterable[str], at: ast.AST) -> list[ast.stmt]:
    """Drops temporaries when Python would have, so that a file closes or an array is freed."""
    targets: list[ast.expr] = [store(name) for name in names]
    return [placed(ast.Assign(targets, ast.Constant(None)), at)] if targets else []


def _returning(names: Iterable[str], at: ast.AST) -> ast.stmt:
    return placed(ast.Return(tuple_of(names)), at)
