"""Rewrites statements so that each block asks its `Block` first, and each array loop its `Loop`.

    for i in range(n):              for i in range(n):
        x = f(x)                        if not (block.is_active and block.run()):
        if x < 0:                           x = f(x)
            break                       if block.take() if block.has_value else x < 0:
                                            break

The control flow stays Python's own, in the user's own frame, and a block that gains nothing costs
one attribute lookup.
"""

import ast
import copy
import dataclasses
import itertools
from collections.abc import Sequence
from typing import TypeVar

from .blocks import Block
from .context import Context, Part
from .loops import Loop, can_be_a_region
from .syntax.names import SCOPES, bound_names, call_of, load
from .syntax.operations import is_simple
from .syntax.scope import PREFIX, placed

# Under `%tracefn auto`, a loop's first iterations run as Python, in case there are no more.
_AUTOMATIC_WAIT = 10
_numbers = itertools.count()
_Node = TypeVar("_Node", bound=ast.AST)


class Rewriter:
    """Rewrites the statements of one scope, and leaves the tree that it is given as it was."""

    def __init__(self, mangles: bool = False) -> None:
        self.parts: dict[str, Part] = {}
        """By the names that the rewritten code has for them."""
        self._mangles = mangles

    def body(
        self, statements: Sequence[ast.stmt], context: Context, tail: ast.expr | None = None
    ) -> tuple[list[ast.stmt], ast.expr | None]:
        """The statements, and the expression `tail` that is evaluated right after them."""
        rewritten: list[ast.stmt] = []
        simple: list[ast.stmt] = []
        for statement in statements:
            if is_simple(statement, self._mangles):
                simple.append(statement)
                continue
            field = _first_evaluated(statement)
            before, value = self._block(simple, getattr(statement, field, None), context)
            rewritten += before
            rewritten += self._compound(_with(statement, {field: value} if field else {}), context)
            simple = []
        before, tail = self._block(simple, tail, context)
        return rewritten + before, tail

    def _name(self, part: Part) -> str:
        name = f"{PREFIX}part{next(_numbers)}"
        self.parts[name] = part
        return name

    def _block(
        self, statements: list[ast.stmt], tail: ast.expr | None, context: Context
    ) -> tuple[list[ast.stmt], ast.expr | None]:
        """The statements of one block and the expression after them, which may be a part of it."""
        if not statements:
            return [], tail and self._expression(tail, context)
        is_joined = tail is not None and self._is_one_block(tail)
        name = self._name(self._new_block(statements, tail if is_joined else None, context))
        has_run = ast.UnaryOp(ast.Not(), _running(name, context))
        guarded = placed(ast.If(has_run, statements, []), statements[0])
        if tail is None or not is_joined:
            return [guarded], tail and self._expression(tail, context)
        taken = ast.IfExp(_attribute(name, "has_value"), call_of(name, "take"), tail)
        return [guarded], placed(taken, tail)

    def _new_block(
        self, statements: list[ast.stmt], tail: ast.expr | None, context: Context
    ) -> Block:
        def instrument(node: ast.expr) -> tuple[ast.expr, dict[str, Part]]:
            inner = Rewriter(self._mangles)
            return inner._inside(node, context), inner.parts

        return Block(statements, tail, context, instrument)

    def _is_one_block(self, node: ast.expr) -> bool:
        is_choice = isinstance(node, ast.BoolOp | ast.IfExp) or _is_negation(node)
        is_trivial = isinstance(node, ast.Name | ast.Constant)
        return not (is_choice or is_trivial) and is_simple(node, self._mangles)

    def _expression(self, node: ast.expr, context: Context) -> ast.expr:
        if not self._is_one_block(node):
            return self._inside(node, context) if is_simple(node, self._mangles) else node
        name = self._name(self._new_block([], node, context))
        return placed(ast.IfExp(_running(name, context), call_of(name, "take"), node), node)

    def _inside(self, node: ast.expr, context: Context) -> ast.expr:
        """An expression that Python evaluates, with a block for each part that it may reach."""
        match node:
            case ast.BoolOp(values=values) | ast.JoinedStr(values=values):
                rewrite = self._expression if isinstance(node, ast.BoolOp) else self._inside
                return _with(node, {"values": [rewrite(value, context) for value in values]})
            case ast.IfExp():
                return self._with_blocks(node, ["test", "body", "orelse"], context)
            case ast.UnaryOp(ast.Not()):
                return self._with_blocks(node, ["operand"], context)
            case ast.FormattedValue():
                return self._with_blocks(node, ["value"], context)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                if any(loop.is_async for loop in node.generators):
                    return node
                names = [name for loop in node.generators for name in bound_names(loop.target)]
                inner = _in_loop(context, names)
                inner = dataclasses.replace(inner, scope=context.scope.with_variables(names))
                field = "value" if isinstance(node, ast.DictComp) else "elt"
                return self._with_blocks(node, [field], inner)
        return node

    def _with_blocks(self, node: _Node, fields: Sequence[str], context: Context) -> _Node:
        return _with(node, {f: self._expression(getattr(node, f), context) for f in fields})

    def _compound(self, node: ast.stmt, context: Context) -> list[ast.stmt]:
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, context)
        return [node if isinstance(node, SCOPES) else self._with_bodies(node, context)]

    def _with_bodies(self, node: _Node, context: Context) -> _Node:
        changes: dict[str, object] = {}
        for field in ("body", "orelse", "finalbody"):
            if getattr(node, field, None):
                changes[field] = self.body(getattr(node, field), context)[0]
        for field in ("handlers", "cases"):
            if hasattr(node, field):
                changes[field] = [self._with_bodies(x, context) for x in getattr(node, field)]
        return _with(node, changes)

    def _loop(self, node: ast.For | ast.While, context: Context) -> list[ast.stmt]:
        """A loop with blocks for its body, which asks its `Loop` if XLA could run the rest."""
        inner = _in_loop(context, list(bound_names(node)))
        rewritten = _with(node, {"body": self.body(node.body, inner)[0]})
        rewritten.orelse = self.body(node.orelse, context)[0]
        if isinstance(rewritten, ast.While):
            rewritten.test = self._expression(rewritten.test, inner)
        if not (context.cell.options.autograph and can_be_a_region(node, self._mangles)):
            return [rewritten]
        name = self._name(Loop(node, context))
        variables = context.scope.capturing()
        if isinstance(rewritten, ast.For):
            given = [*(variables or [ast.Constant(None)]), *_sources(rewritten.iter)]
            asked = call_of(name, "iterate", *given)
            rewritten.iter = placed(
                ast.IfExp(_attribute(name, "is_active"), asked, rewritten.iter), rewritten.iter
            )
            return [rewritten]
        asking = [_attribute(name, "is_active"), call_of(name, "finish", *variables)]
        goes_on = ast.UnaryOp(ast.Not(), ast.BoolOp(ast.And(), asking))
        rewritten.test = placed(ast.BoolOp(ast.And(), [goes_on, rewritten.test]), rewritten.test)
        entered = ast.Assign([ast.Attribute(load(name), "iteration", ast.Store())], ast.Constant(0))
        return [placed(entered, rewritten.test), rewritten]


def _in_loop(context: Context, assigned: Sequence[str]) -> Context:
    return context.inside_loop(assigned, _AUTOMATIC_WAIT if context.cell.is_automatic else 0)


def _sources(iterable: ast.expr) -> list[ast.expr]:
    """The arguments of `Loop.iterate`. It checks that these names are Python's own functions."""
    match iterable:
        case ast.Call(ast.Name("zip" | "enumerate") as combine, [_, *_] as sources, []):
            if not any(isinstance(source, ast.Starred) for source in sources):
                return [combine, *sources]
    return [ast.Constant(None), iterable]


def _first_evaluated(statement: ast.stmt) -> str:
    """The field of the expression that a statement begins with, if a block can end with it."""
    if isinstance(statement, ast.If):
        return "test"
    return "value" if isinstance(statement, ast.Return) and statement.value else ""


def _is_negation(node: ast.expr) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)


def _running(name: str, context: Context) -> ast.expr:
    run = call_of(name, "run", *context.scope.capturing())
    return ast.BoolOp(ast.And(), [_attribute(name, "is_active"), run])


def _attribute(holder: str, name: str) -> ast.Attribute:
    return ast.Attribute(load(holder), name, ast.Load())


def _with(node: _Node, changes: dict[str, object]) -> _Node:
    changed = copy.copy(node)
    vars(changed).update(changes)
    return changed
