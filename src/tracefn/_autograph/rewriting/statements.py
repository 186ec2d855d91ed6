"""Rewrites a function's statements into calls of the operators.

The body of each `if` and loop becomes a nested function, a block, that shares the function's
variables through `nonlocal`. A block returns `None` when it reaches its end, and a `Jump` for
`break`, `continue` and `return`. What follows a statement that may jump is a block too, since
it may have to run under a traced condition.
"""

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..context import handler_of
from .expressions import OPERATIONS, ConversionUnit, ExpressionRewriter, LexicalScope, operator
from .facts import CodeFacts, iteration_nodes, parameter_names
from .source import define, parameters
from .syntax import Position, call, load, position_of, replaced, start_of
from .walruses import split_test

_Def = ast.FunctionDef | ast.AsyncFunctionDef
_Names = frozenset[str]
_COMPOUND = (ast.If, ast.While, ast.For, ast.AsyncFor, ast.Try, ast.TryStar, ast.Match)
_WITH = (ast.With, ast.AsyncWith)


class _StatementContext(NamedTuple):
    """What the code around a statement may do with the local variables, and where it is."""

    always: _Names  # may be read at any time: by a closure, a handler or `finally`
    live: _Names = frozenset()  # may be read after it
    loop_live: _Names = frozenset()  # may be read after a `break` or `continue`
    cleanup: _Names = frozenset()  # may be used by the cleanup code that a jump passes through
    in_block: bool = False  # it has been moved into a block, so a jump must become a `return`


def rewrite_function(node: _Def, unit: ConversionUnit, outer: LexicalScope) -> list[ast.stmt]:
    """Returns the converted body of a function that is defined in the scope `outer`.

    The `block_locals` are the local variables that a block may assign. Each starts as an `Unset`,
    so that blocks can share it, and each read of it is checked.
    """
    facts = unit.analysis.of_all(node.body)
    names = parameter_names(node.args)
    block_locals = set(facts.walruses)
    after_jump = False
    for statement in node.body:
        if after_jump or isinstance(statement, _COMPOUND + _WITH):
            block_locals |= unit.analysis.of(statement).writes
        after_jump |= unit.analysis.of(statement).conditional_jump
    block_locals -= facts.globals | facts.nonlocals
    inherited = outer.checked - set(names) - (facts.writes - facts.nonlocals)
    first = names[0] if node.args.posonlyargs or node.args.args else None
    scope = LexicalScope(
        "function", inherited | block_locals, outer.class_name, first, start_of(node)
    )
    rewriter = _StatementRewriter(unit, scope, facts, frozenset(block_locals))

    at = position_of(node)
    start = 0 if ast.get_docstring(node, clean=False) is None else 1
    body = [rewriter.unset(name, at) for name in sorted(block_locals - set(names))]
    always = facts.captures | block_locals if facts.calls_locals else facts.captures
    body += rewriter.statements(node.body[start:], _StatementContext(frozenset(always)))
    if body and not facts.must_stay:
        body = [ast.With([ast.withitem(rewriter.operate("scope", at))], body, **at)]
    return [*node.body[:start], *_declarations(facts.globals, facts.nonlocals, at), *body]


def _declarations(global_names: set[str], nonlocal_names: set[str], at: Position) -> list[ast.stmt]:
    declarations: list[ast.stmt] = [ast.Global(sorted(global_names), **at)] if global_names else []
    if nonlocal_names:
        declarations.append(ast.Nonlocal(sorted(nonlocal_names), **at))
    return declarations


def _has_slice(target: ast.expr) -> bool:
    """Whether `target` is `a[i:j]` or the like, which holds no Python int."""
    key = getattr(target, "slice", None)
    return any(isinstance(part, ast.Slice | ast.Starred) for part in getattr(key, "elts", [key]))


def _handler_kind(handler: ast.ExceptHandler) -> str:
    """Classifies an `except` clause as `handler_of` does."""
    if isinstance(handler.body[-1], ast.Raise):
        return "aware"  # It swallows nothing.
    classes = getattr(handler.type, "elts", [handler.type] if handler.type else [])
    return handler_of([ast.unparse(node) for node in classes])


class _StatementRewriter(ExpressionRewriter):
    """Rewrites the statements of one function."""

    def __init__(
        self, unit: ConversionUnit, scope: LexicalScope, facts: CodeFacts, block_locals: _Names
    ) -> None:
        super().__init__(unit, scope)
        self._function = facts
        self._block_locals = block_locals
        self._facts = unit.analysis.of_all

    def unset(self, name: str, at: Position) -> ast.stmt:
        value = self.operate("unset", at, ast.Constant(name, **at))
        return ast.Assign([ast.Name(name, ast.Store(), **at)], value, **at)

    def statements(self, nodes: Sequence[ast.stmt], around: _StatementContext) -> list[ast.stmt]:
        """Rewrites a list of statements. Any after a conditional jump become a separate block."""
        if self.scope.kind == "function":
            nodes = [split_test(node, self.unit.analysis) for node in nodes]
        lives = [around.live]
        for node in reversed(nodes[1:]):
            lives.append(self._live_before([node], around._replace(live=lives[-1])))
        result: list[ast.stmt] = []
        for index, node in enumerate(nodes):
            here = around._replace(live=lives.pop())
            facts = self.unit.analysis.of(node)
            native = self.scope.kind == "class" or (
                not around.in_block
                and (facts.must_stay or (self._function.must_stay and facts.jumps))
            )
            if not native and facts.conditional_jump:
                return result + self._jumping(node, nodes[index + 1 :], here, around)
            if not native and isinstance(node, ast.If | ast.While | ast.For):
                blocks, jump = self._control_flow(node, here)
                result += [*blocks, ast.Expr(jump, **position_of(node))]
            else:
                result += self._native(node, here)
        return result

    def _live_before(self, nodes: Sequence[ast.AST], around: _StatementContext) -> _Names:
        """Returns the names that may be read from the start of `nodes` on, before they are set."""
        facts = self._facts(nodes)
        live = frozenset(facts.reads if facts.ends else facts.reads | (around.live - facts.kills))
        return live | around.loop_live if facts.jumps - {"return"} else live

    def _site(
        self,
        kind: str,
        nodes: Sequence[ast.AST],
        at: Position,
        around: _StatementContext,
        **more: _Names,
    ) -> ast.expr:
        """Adds the `Site` of `nodes`, and returns its expression. `more` overrides fields."""
        facts = self._facts(nodes)
        after = around.live | around.loop_live if facts.jumps - {"return"} else around.live
        names = {"live": after, "after": after, "always": around.always, **more}
        return self.site(
            at,
            kind,
            sets=self.mangle(facts.writes & self._block_locals),
            shared=self.mangle(around.cleanup if facts.jumps else set()),
            in_scope=not self._function.must_stay,
            **{field: self.mangle(value | around.always) for field, value in names.items()},
        )

    def _block(
        self,
        role: str,
        nodes: Sequence[ast.stmt],
        at: Position,
        around: _StatementContext,
        blocks: list[ast.stmt],
    ) -> ast.expr:
        """Adds a function that runs `nodes` to `blocks`, and returns a reference to it."""
        if not nodes:
            return operator("nothing", at)
        body = self.statements(nodes, around._replace(in_block=True))
        return self._define(role, nodes, body, at, blocks)

    def _define(
        self,
        role: str,
        nodes: Sequence[ast.AST],
        body: list[ast.stmt],
        at: Position,
        blocks: list[ast.stmt],
        *arguments: str,
    ) -> ast.expr:
        """Adds to `blocks` a function with `body`, the rewritten `nodes`. Returns its name."""
        name = f"{role}_{len(self.unit.block_names) + 1}__"
        self.unit.block_names.add(name)
        writes = self._facts(nodes).writes
        global_names = self._function.globals
        body = _declarations(writes & global_names, writes - global_names, at) + body
        blocks.append(define(name, parameters(arguments, at), body, self.scope.start))
        return load(name, at)

    def _jumping(
        self,
        node: ast.stmt,
        rest: Sequence[ast.stmt],
        here: _StatementContext,
        around: _StatementContext,
    ) -> list[ast.stmt]:
        """Rewrites a statement that may or may not jump, together with all that follows it."""
        at = position_of(node)
        everything = [node, *rest]
        if isinstance(node, ast.If) and rest:
            # If only one side goes on, the rest belongs to it, and one branch does for two.
            if self._facts(node.body).ends:
                node = replaced(node, orelse=[*node.orelse, *rest])
                rest = ()
                here = around
            elif self._facts(node.orelse).ends:
                node = replaced(node, body=[*node.body, *rest])
                rest = ()
                here = around
        blocks: list[ast.stmt] = []
        if isinstance(node, ast.If | ast.While | ast.For):
            blocks, jump = self._control_flow(node, here)
        else:
            body = self._native(node, here._replace(in_block=True))
            jump = call(self._define("block", [node], body, at, blocks), at)
        if rest:
            jump = self._after(jump, rest, everything, at, around, blocks)
        if not around.in_block:
            site = self._site("return", everything, at, _StatementContext(around.always))
            jump = self.operate("result", at, jump, site)
        return [*blocks, ast.Return(jump, **at)]

    def _after(
        self,
        jump: ast.expr,
        rest: Sequence[ast.stmt],
        everything: Sequence[ast.stmt],
        at: Position,
        around: _StatementContext,
        blocks: list[ast.stmt],
    ) -> ast.expr:
        """Returns an expression that runs `rest` wherever `jump` turns out not to have jumped."""
        block = self._block("rest", rest, position_of(rest[0]), around, blocks)
        site = self._site("jump", everything, at, around)
        return call(self.operate("after", at, jump, block, site), at)

    def _control_flow(
        self, node: ast.If | ast.While | ast.For, around: _StatementContext
    ) -> tuple[list[ast.stmt], ast.expr]:
        """Returns a statement's blocks, and the expression that runs them and gives its jump."""
        at = position_of(node)
        blocks: list[ast.stmt] = []
        if isinstance(node, ast.If):
            body = self._block("then", node.body, at, around, blocks)
            orelse = self._block("else", node.orelse, at, around, blocks)
            site = self._site("if", [node], at, around)
            test = self.condition(node.test)
            return blocks, call(self.operate("if_", at, test, body, orelse, site), at)

        after = around.live | around.loop_live | self._live_before(node.orelse, around)
        reads = frozenset(self._facts(iteration_nodes(node)).reads)
        live = after | reads
        inside = around._replace(live=live, loop_live=live, in_block=True)
        statements = self.statements(node.body, inside)
        if isinstance(node, ast.While):
            kind = "while"
            head: ast.expr = self.defer(lambda: self.condition(node.test))
            body = self._define("body", node.body, statements, at, blocks)
        else:
            kind = "for"
            head = self.iterable(node.iter)
            statements.insert(0, ast.Assign([self.rewrite(node.target)], load("item__", at), **at))
            body = self._define("body", iteration_nodes(node), statements, at, blocks, "item__")
        orelse = self._block("else", node.orelse, at, around, blocks)
        site = self._site(kind, [node], at, around, live=live, after=after)
        return blocks, self.operate(f"{kind}_", at, head, body, orelse, site)

    def _native(self, node: ast.stmt, around: _StatementContext) -> list[ast.stmt]:
        """Rewrites the parts of a statement that itself stays a Python statement."""
        at = position_of(node)
        match node:
            case ast.Return() if around.in_block:
                value = self.rewrite(node.value) if node.value else ast.Constant(None, **at)
                return [replaced(node, value=self.operate("return_", at, value))]
            case ast.Break() | ast.Continue() if around.in_block:
                return [ast.Return(operator(type(node).__name__.upper(), at), **at)]
            case ast.Global() | ast.Nonlocal() if self.scope.kind == "function":
                return [ast.Pass(**at)]
            case ast.AnnAssign(target=ast.Name()) if self.scope.kind == "function":
                # Python ignores the annotation of a local, and forbids one on a `nonlocal`.
                if node.value is not None:
                    return [ast.Assign([node.target], self.rewrite(node.value), **at)]
                return [ast.Pass(**at) if around.in_block else node]
            case ast.AugAssign():
                return self._augmented(node)
            case ast.Delete():
                return [part for target in node.targets for part in self._delete(target)]
            case ast.Assert() if self.can_defer(node.msg or node.test):
                text = node.msg or ast.Constant(None, **at)
                message = self.defer(lambda: self.rewrite(text))
                site = self.site(at, "assert")
                test = self.operate("holds", at, self.condition(node.test), message, site)
                return [self.children(node, test=test)]
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                return [self.children(node, body=rewrite_function(node, self.unit, self.scope))]
            case ast.ClassDef():
                scope = LexicalScope("class", self.scope.checked, node.name, None, start_of(node))
                rewriter = _StatementRewriter(self.unit, scope, CodeFacts(), frozenset())
                body = rewriter.statements(node.body, _StatementContext(frozenset()))
                return [self.children(node, body=body)]
            case ast.Try() | ast.TryStar():
                return self._try(node, around)
            case ast.With() | ast.AsyncWith():
                # If it swallows an error, the code after it follows from anywhere in the body.
                inside = around._replace(
                    always=around.always | around.live,
                    cleanup=around.cleanup | self._function.captures,
                )
                return [self.children(node, body=self.statements(node.body, inside))]
            case ast.Match():
                cases = [
                    self.children(case, body=self.statements(case.body, around))
                    for case in node.cases
                ]
                subject = self.rewrite(node.subject)
                patterns = [part for case in node.cases for part in ast.walk(case.pattern)]
                if any(isinstance(part, ast.MatchClass | ast.MatchSingleton) for part in patterns):
                    subject = self.operate("classified", at, subject)
                return [self.children(node, subject=subject, cases=cases)]
            case ast.If() | ast.While() | ast.For() | ast.AsyncFor():
                live = around.live | around.loop_live | self._facts(node.body).reads
                live |= self._facts([node]).reads
                inside = around._replace(live=live, loop_live=live)
                body, orelse = (self.statements(part, inside) for part in (node.body, node.orelse))
                return [self.children(node, body=body, orelse=orelse)]
        return [self.children(node)]

    def _augmented(self, node: ast.AugAssign) -> list[ast.stmt]:
        """Rewrites an assignment such as `a[i] += b`, evaluating `a` and `i` only once."""
        at = position_of(node)
        target = node.target
        name = OPERATIONS.get(type(node.op))
        is_plain = self.scope.kind == "class" or not self.unit.checks_arithmetic
        if name is None or is_plain or _has_slice(target):
            if isinstance(target, ast.Name) and target.id in self.scope.checked:
                return [self._check(target.id, at), self.children(node)]
            return [self.children(node)]
        statements: list[ast.stmt] = []

        def once(part: ast.expr, temporary: str) -> ast.expr:
            store = ast.Name(temporary, ast.Store(), **at)
            statements.append(ast.Assign([store], self.rewrite(part), **at))
            return load(temporary, at)

        if isinstance(target, ast.Name):
            old = self.rewrite(replaced(target, ctx=ast.Load()))
        else:
            target = replaced(target, value=once(target.value, "owner__"))
            if isinstance(target, ast.Subscript):
                target = replaced(target, slice=once(target.slice, "key__"))
            old = replaced(target, ctx=ast.Load())
        operands = old, ast.Constant(name, **at), self.rewrite(node.value)
        return [*statements, ast.Assign([target], self.operate("in_place", at, *operands), **at)]

    def _check(self, name: str, at: Position) -> ast.stmt:
        """Returns a statement that reads `name`, and so raises if it has no value."""
        return ast.Expr(self.rewrite(load(name, at)), **at)

    def _delete(self, target: ast.expr) -> list[ast.stmt]:
        """Rewrites a `del`. A variable that blocks share must stay bound, so it becomes `Unset`."""
        at = position_of(target)
        if isinstance(target, ast.Tuple | ast.List):
            return [part for item in target.elts for part in self._delete(item)]
        checked = self.scope.checked if self.scope.kind == "function" else ()
        if isinstance(target, ast.Name) and target.id in checked:
            return [self._check(target.id, at), self.unset(target.id, at)]
        return [ast.Delete([self.rewrite(target)], **at)]

    def _try(self, node: ast.Try | ast.TryStar, around: _StatementContext) -> list[ast.stmt]:
        """Rewrites a `try`. What its handlers and `finally` read stays live throughout its body."""
        at = position_of(node)
        final = self._facts(node.finalbody)
        # An exception can reach a handler from anywhere in the body.
        later = self._facts([*node.orelse, *node.finalbody]).reads.union(
            around.live, around.loop_live, *(self._facts([part]).reads for part in node.handlers)
        )
        cleanup = final.reads | final.writes | self._function.captures if node.finalbody else set()
        inside = around._replace(always=around.always | later, cleanup=around.cleanup | cleanup)
        parts: dict[str, Any] = {
            "handlers": [],
            "finalbody": self.statements(node.finalbody, around),
        }
        for handler in node.handlers:
            here = position_of(handler)
            kind = ast.Constant(_handler_kind(handler), **here)
            caught = ast.Expr(self.operate("caught", here, kind), **here)
            body = [caught, *self.statements(handler.body, inside)]
            parts["handlers"].append(self.children(handler, body=body))
        if not (node.orelse and around.in_block and self._facts(node.body).conditional_jump):
            parts["body"] = self.statements(node.body, inside)
            parts["orelse"] = self.statements(node.orelse, inside)
            return [replaced(node, **parts)]
        # Returning the body's jump from inside `try` would skip `else` even if it did not jump.
        blocks: list[ast.stmt] = []
        attempt = call(self._block("try", node.body, at, inside, blocks), at)
        parts["body"] = [ast.Assign([ast.Name("jump__", ast.Store(), **at)], attempt, **at)]
        jump = self._after(load("jump__", at), node.orelse, [node], at, inside, blocks)
        parts["orelse"] = [ast.Return(jump, **at)]
        return [*blocks, replaced(node, **parts)]
