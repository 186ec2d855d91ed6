"""Which names a run cell's statements read and bind."""

import ast
import collections
from collections.abc import Collection, Iterator, Sequence

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes under `node` in source order, without those inside a function or class."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, SCOPES):
            yield from own_nodes(child)


def bound_names(node: ast.AST) -> Iterator[str]:
    """The names that `node` binds or deletes in its own scope, in source order."""
    match node:
        case ast.Name(name, ast.Store() | ast.Del()):
            yield name
        case ast.alias(name, alias):
            yield alias or name.partition(".")[0]
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            yield name
        case ast.MatchAs(_, str(name)) | ast.MatchStar(str(name)) | ast.ExceptHandler(_, str(name)):
            yield name
        case ast.MatchMapping(rest=str(name)):
            yield name
    if isinstance(node, _COMPREHENSIONS):
        yield from (part.target.id for part in own_nodes(node) if isinstance(part, ast.NamedExpr))
    elif not isinstance(node, SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from bound_names(child)


def _loads(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        yield node.target.id
    inner: set[str] = set()
    if isinstance(node, _COMPREHENSIONS):
        inner = {name for loop in node.generators for name in bound_names(loop.target)}
        yield from _loads(node.generators[0].iter)
    elif isinstance(node, ast.FunctionDef | ast.Lambda):
        yield from _loads(node.args)
        inner = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
        if isinstance(node, ast.FunctionDef):
            inner |= {node.name, *(name for part in node.body for name in bound_names(part))}
    for child in ast.iter_child_nodes(node):
        yield from (name for name in _loads(child) if name not in inner)


def notebook_reads(body: Sequence[ast.stmt], assigned: Collection[str] = ()) -> Iterator[str]:
    """The names that may be read before the cell has assigned them."""
    known = set(assigned)
    for statement in body:
        blocks = [getattr(statement, field, []) for field in ("body", "orelse", "finalbody")]
        if isinstance(statement, ast.If | ast.For | ast.While | ast.With):
            heads = [
                child
                for child in ast.iter_child_nodes(statement)
                if not isinstance(child, ast.stmt)
            ]
            yield from (name for head in heads for name in _loads(head) if name not in known)
            inside = known | {name for head in heads for name in bound_names(head)}
            for block in blocks:
                yield from notebook_reads(block, inside)
            surely = [
                {n for s in block if not hasattr(s, "body") for n in bound_names(s)}
                for block in blocks
            ]
            if isinstance(statement, ast.With):
                known = inside | surely[0]
            elif isinstance(statement, ast.If):
                known |= surely[0] & surely[1]
        else:
            yield from (name for name in _loads(statement) if name not in known)
            if not isinstance(statement, ast.Try | ast.Match):
                known.update(bound_names(statement))


def repeatable_definitions(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The defs and named lambdas that can run again afterwards, with the same result.

    Run in the notebook, they see its globals and not the traced cell's locals.
    """
    bindings = collections.Counter(name for statement in body for name in bound_names(statement))
    found: list[ast.stmt] = []
    for index, statement in enumerate(body):
        match statement:
            case ast.FunctionDef(args=arguments, decorator_list=decorators):
                evaluated = [arguments, *decorators]
            case ast.Assign([ast.Name()], ast.Lambda(arguments)):
                evaluated = [arguments]
            case _:
                continue
        later = {name for other in body[index:] for name in bound_names(other)}
        is_settled = later.isdisjoint(name for part in evaluated for name in _loads(part))
        if is_settled and all(bindings[name] == 1 for name in bound_names(statement)):
            found.append(statement)
    return found
