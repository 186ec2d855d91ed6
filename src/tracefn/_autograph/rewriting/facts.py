"""Works out what a statement reads, writes and jumps to, as far as its syntax shows.

These are the usual gen and kill sets of liveness analysis. The rewriter uses them to decide which
variables a block must share, and which a run-time branch or loop must carry.
"""

import ast
from collections.abc import Sequence

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SUSPENDING = (ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncWith)
_JUMPS: dict[type, str] = {ast.Return: "return", ast.Break: "break", ast.Continue: "continue"}
# Builtins that look at their caller's variables when given fewer arguments than this.
_FRAME_READERS = {"vars": 1, "dir": 1, "eval": 2, "exec": 2}


class CodeFacts:
    """A summary of some statements or expressions, within one function."""

    def __init__(self) -> None:
        self.reads: set[str] = set()  # may be read before the code itself sets them
        self.writes: set[str] = set()
        self.kills: set[str] = set()  # set on every path that reaches the end
        self.captures: set[str] = set()  # read by nested scopes, so at any later time
        self.walruses: set[str] = set()  # set by `:=`, which an expression may skip
        self.globals: set[str] = set()
        self.nonlocals: set[str] = set()
        self.jumps: set[str] = set()  # those that leave the code
        self.conditional_jump = False  # one of them is under an `if` or in a loop
        self.ends = False  # no path reaches the end
        self.must_stay = False  # cannot move into a nested function, as `yield` cannot
        self.calls_locals = False
        self.frame_reader: str | None = None  # a builtin that would see the converter's variables

    def include(self, other: "CodeFacts") -> None:
        """Adds code that may run after this."""
        self.reads |= other.reads - self.kills
        self.writes |= other.writes
        self.captures |= other.captures
        self.walruses |= other.walruses
        self.globals |= other.globals
        self.nonlocals |= other.nonlocals
        self.jumps |= other.jumps
        self.conditional_jump |= other.conditional_jump
        self.must_stay |= other.must_stay
        self.calls_locals |= other.calls_locals
        self.frame_reader = self.frame_reader or other.frame_reader

    def extend(self, other: "CodeFacts") -> None:
        """Adds code that always runs after this."""
        self.include(other)
        self.kills |= other.kills
        self.ends |= other.ends


def parameter_names(arguments: ast.arguments) -> list[str]:
    """All of a function's parameters, the positional ones first."""
    listed = [*arguments.posonlyargs, *arguments.args, arguments.vararg]
    listed += [*arguments.kwonlyargs, arguments.kwarg]
    return [argument.arg for argument in listed if argument is not None]


class Analysis:
    """Computes `CodeFacts`, once for each node."""

    def __init__(self) -> None:
        self._known: dict[ast.AST, CodeFacts] = {}

    def of_all(self, nodes: Sequence[ast.AST]) -> CodeFacts:
        """Returns the facts of nodes that run one after another."""
        if len(nodes) == 1:
            return self.of(nodes[0])
        facts = CodeFacts()
        for node in nodes:
            facts.extend(self.of(node))
        return facts

    def of(self, node: ast.AST) -> CodeFacts:
        facts = self._known.get(node)
        if facts is None:
            facts = self._known[node] = self._compute(node)
        return facts

    def _compute(self, node: ast.AST) -> CodeFacts:
        """Computes the facts of one node from those of its parts."""
        facts = CodeFacts()
        if isinstance(node, ast.If):
            facts.extend(self.of(node.test))
            sides = [self.of_all(node.body), self.of_all(node.orelse)]
            for side in sides:
                facts.include(side)
            open_sides = [side.kills for side in sides if not side.ends]
            facts.kills |= set.intersection(*open_sides) if open_sides else set()
            facts.ends = not open_sides
            facts.conditional_jump = bool(facts.jumps)
        elif isinstance(node, ast.While | ast.For | ast.AsyncFor):
            facts.extend(self.of(node.test if isinstance(node, ast.While) else node.iter))
            facts.include(self.of_all(iteration_nodes(node)))
            facts.jumps -= {"break", "continue"}
            facts.include(self.of_all(node.orelse))
            facts.conditional_jump = bool(facts.jumps)
            facts.must_stay |= isinstance(node, ast.AsyncFor)
        elif isinstance(node, ast.Try | ast.TryStar):
            facts.include(self.of_all([*node.body, *node.orelse]))
            for handler in node.handlers:
                facts.include(self.of(handler))
            final = self.of_all(node.finalbody)
            facts.include(final)
            # A jump out of `finally` discards the exception in flight, which only Python can do.
            facts.must_stay |= bool(final.jumps)
        elif isinstance(node, ast.Match):
            facts.extend(self.of(node.subject))
            for case in node.cases:
                facts.include(self.of(case))
        elif isinstance(node, ast.With | ast.AsyncWith | ast.ExceptHandler | ast.match_case):
            self._scan([child for child in _children(node) if child not in node.body], facts)
            if isinstance(node, ast.ExceptHandler) and node.name:
                facts.writes.add(node.name)
            facts.kills = facts.writes - facts.walruses
            facts.include(self.of_all(node.body))  # A `with` may swallow an error midway.
            facts.must_stay |= isinstance(node, ast.AsyncWith)
        else:
            self._scan([node], facts)
            if not (isinstance(node, ast.AnnAssign) and node.value is None):
                facts.kills = facts.writes - facts.walruses
            if type(node) in _JUMPS:
                facts.jumps.add(_JUMPS[type(node)])
            facts.ends = type(node) in _JUMPS or isinstance(node, ast.Raise)
        return facts

    def _scan(self, pending: list[ast.AST], facts: CodeFacts) -> None:
        """Adds the facts of nodes that hold no statements of this scope."""
        while pending:
            node = pending.pop()
            if isinstance(node, ast.Name):
                if not isinstance(node.ctx, ast.Store):
                    facts.reads.add(node.id)
                if not isinstance(node.ctx, ast.Load):
                    facts.writes.add(node.id)
            elif isinstance(node, _SCOPES):
                self._scan_scope(node, facts)
            elif isinstance(node, _COMPREHENSIONS):
                self._scan_comprehension(node, facts)
            elif not isinstance(node, ast.Constant):
                if not isinstance(node, ast.BinOp | ast.Attribute):
                    _note(node, facts)
                pending += _children(node)

    def _scan_scope(
        self,
        node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef,
        facts: CodeFacts,
    ) -> None:
        """Adds to `facts` the names that a nested def, lambda or class binds and captures."""
        body: Sequence[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else node.body
        self._scan([child for child in _children(node) if child not in body], facts)
        inner = self.of_all(body)
        free = inner.reads | inner.captures | inner.nonlocals
        if not isinstance(node, ast.ClassDef):
            free -= (inner.writes - inner.nonlocals) | set(parameter_names(node.args))
        facts.captures |= free
        facts.frame_reader = facts.frame_reader or _nested_frame_reader(inner)
        if not isinstance(node, ast.Lambda):
            facts.writes.add(node.name)

    def _scan_comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp, facts: CodeFacts
    ) -> None:
        """Adds the facts of a comprehension, whose targets are variables of its own."""
        inner = CodeFacts()
        self._scan(_children(node), inner)
        targets = inner.writes - inner.walruses
        inner.writes -= targets
        inner.reads -= targets
        inner.captures -= targets
        if isinstance(node, ast.GeneratorExp):
            inner.captures |= inner.reads
        inner.must_stay |= any(generator.is_async for generator in node.generators)
        inner.frame_reader = _nested_frame_reader(inner)
        facts.include(inner)
        self._scan([node.generators[0].iter], facts)


def iteration_nodes(loop: ast.While | ast.For | ast.AsyncFor) -> list[ast.AST]:
    """Returns the nodes that run in each iteration of a loop, in order."""
    return [loop.test if isinstance(loop, ast.While) else loop.target, *loop.body]


def _nested_frame_reader(inner: CodeFacts) -> str | None:
    # Only for the outermost function does a code object tell us what `locals()` holds.
    return "locals" if inner.calls_locals else inner.frame_reader


def _children(node: ast.AST) -> list[ast.AST]:
    children: list[ast.AST] = []
    for field in node._fields:
        value = getattr(node, field, None)
        if isinstance(value, list):
            children += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST) and field not in ("ctx", "op"):
            children.append(value)
    return children


def _note(node: ast.AST, facts: CodeFacts) -> None:
    """Records what `node` does beyond its children."""
    match node:
        case ast.Call(func=ast.Name(id="locals"), args=[], keywords=[]):
            facts.calls_locals = True
        case ast.Call(func=ast.Name(id=name)) if len(node.args) < _FRAME_READERS.get(name, 0):
            facts.frame_reader = name
        case ast.AugAssign(target=ast.Name(id=name)):
            facts.reads.add(name)
        case ast.NamedExpr():
            facts.walruses.add(node.target.id)
        case ast.alias():
            facts.writes.add(node.asname or node.name.partition(".")[0])
        case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
            facts.writes.add(name)
        case ast.MatchMapping(rest=str(name)):
            facts.writes.add(name)
        case ast.Global():
            facts.globals.update(node.names)
        case ast.Nonlocal():
            facts.nonlocals.update(node.names)
        case _:
            facts.must_stay |= isinstance(node, _SUSPENDING)
