"""Takes simple statements apart into operations, in the order in which Python evaluates them.

`w = w - f(x)` becomes `t0 = w; t1 = f; t2 = x; t3 = t1(t2); t4 = t0 - t3; w = t4`. Running those
one after another is the same as running the statement, so a region can begin or end at any of them.
"""

import ast
import copy
import dataclasses
import enum
import itertools
from collections.abc import Collection, Sequence

from .names import free_names, load, names_in, store, unpacking
from .scope import PREFIX, placed

# The builtins, and IPython's way to its magics, that look at the frame that calls them.
FRAME_READERS = frozenset("locals vars dir eval exec breakpoint get_ipython".split())
_TIED_TO_THE_FRAME = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
_ABOUT_OBJECTS = (ast.Is, ast.IsNot, ast.In, ast.NotIn, ast.Not)


class Kind(enum.Enum):
    """What an operation does."""

    LOAD = enum.auto()
    STORE = enum.auto()
    LITERAL = enum.auto()  # a number that the user keeps editing
    ATTRIBUTE = enum.auto()
    ITEM = enum.auto()
    OPERATOR = enum.auto()
    IN_PLACE = enum.auto()
    BUILD = enum.auto()  # a tuple, list or dict
    UNPACK = enum.auto()
    CALL = enum.auto()
    WHOLE = enum.auto()  # an expression with a scope or an order of its own, such as a lambda
    PYTHON = enum.auto()  # never array work, such as `is`, or a store in an object


@dataclasses.dataclass(eq=False)
class Operation:
    """One step of a statement. Its `statement` reads `operands` and assigns `results`."""

    kind: Kind
    node: ast.expr
    """The user's own expression."""
    statement: ast.stmt
    operands: tuple[str, ...]
    results: tuple[str, ...]
    variable: str = ""
    """The name that a `LOAD` or a `STORE` is of."""
    loads: tuple["Operation", ...] = ()
    """For a `WHOLE`: a `LOAD` for each variable in it, which only a region makes."""
    is_assigned: bool = False
    """Whether its value is that of an assignment or a `return`, as against an operand."""
    released: tuple[str, ...] = ()
    """The temporaries that nothing reads afterwards. Python would have dropped them by then."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """All that a region needs for it."""
        return (*self.operands, *(part.results[0] for part in self.loads))


def is_simple(node: ast.AST, mangles: bool) -> bool:
    """Whether a statement or an expression can run in another frame than its own.

    In a class, Python `mangles` private names.
    """
    if not isinstance(node, ast.Assign | ast.AugAssign | ast.Expr | ast.expr):
        return False
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return False  # It may be a docstring.
    for part in ast.walk(node):
        name = getattr(part, "id", None) or getattr(part, "attr", "")
        is_private = name.startswith("__") and not name.endswith("__")
        reads_frame = isinstance(part, ast.Name) and name in {*FRAME_READERS, "super", "__class__"}
        if reads_frame or (mangles and is_private) or isinstance(part, _TIED_TO_THE_FRAME):
            return False
    return True


def operations_of(
    statements: Sequence[ast.stmt], tail: ast.expr | None, edited: Collection[ast.AST]
) -> tuple[list[Operation], str | None]:
    """The operations of a block, and the temporary that has the value of its `tail`."""
    builder = _Builder(edited)
    for statement in statements:
        builder.statement(statement)
    result = None if tail is None else builder.temporary(tail)
    builder.operations[-1].is_assigned |= tail is not None
    last_use = {}
    for operation in builder.operations:
        last_use.update(dict.fromkeys((*operation.results, *operation.operands), operation))
    for name, operation in last_use.items():
        if name != result:
            operation.released += (name,)
    return builder.operations, result


class _Builder:
    """Collects the operations of one block."""

    def __init__(self, edited: Collection[ast.AST]) -> None:
        self.operations: list[Operation] = []
        self._edited = edited
        self._names = (f"{PREFIX}t{number}" for number in itertools.count())

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self.temporary(value)
            case ast.Assign(targets, value):
                result = self.temporary(value)
                self.operations[-1].is_assigned = True
                for target in targets:
                    self._assign(target, result)
            case ast.AugAssign():
                self._update(node)

    def temporary(self, node: ast.expr) -> str:
        """Adds the operations of an expression, and gives the name of its value."""
        value = self._expression(node)
        if isinstance(value, ast.Name):
            return value.id
        return self._value(Kind.BUILD, node, value).id

    def _add(self, kind: Kind, node: ast.expr, statement: ast.stmt, *results: str) -> Operation:
        read = (name for name in names_in([statement]) if name not in results)
        operands = tuple(name for name in read if name.startswith(PREFIX))
        self.operations.append(Operation(kind, node, placed(statement, node), operands, results))
        return self.operations[-1]

    def _value(self, kind: Kind, node: ast.expr, value: ast.expr) -> ast.Name:
        name = next(self._names)
        self._add(kind, node, ast.Assign([store(name)], value), name)
        return load(name)

    def _load(self, variable: str, node: ast.expr) -> ast.Name:
        result = self._value(Kind.LOAD, node, load(variable))
        self.operations[-1].variable = variable
        return result

    def _expression(self, node: ast.expr) -> ast.expr:
        """A temporary for the value of `node`, or `node` itself if that is a constant."""
        part = self._expression
        match node:
            case ast.Constant() if node in self._edited:
                return self._value(Kind.LITERAL, node, node)
            case _ if self._is_constant(node):
                return node
            case ast.Name(variable):
                return self._load(variable, node)
            case ast.Attribute(value, name):
                return self._value(Kind.ATTRIBUTE, node, _attribute(self.temporary(value), name))
            case ast.Subscript(value, index):
                holder = load(self.temporary(value))
                item = ast.Subscript(holder, self._index(index), ast.Load())
                return self._value(Kind.ITEM, node, item)
            case ast.BinOp(left, operator, right):
                return self._value(
                    Kind.OPERATOR, node, ast.BinOp(part(left), operator, part(right))
                )
            case ast.UnaryOp(sign, operand):
                return self._value(_kind_of(sign), node, ast.UnaryOp(sign, part(operand)))
            case ast.Compare(left, [test], [right]):
                comparison = ast.Compare(part(left), [test], [part(right)])
                return self._value(_kind_of(test), node, comparison)
            case ast.Tuple(items) | ast.List(items) if not _has_star(items):
                return self._value(Kind.BUILD, node, type(node)(list(map(part, items)), ast.Load()))
            case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
                return self._value(Kind.BUILD, node, ast.Dict(keys, list(map(part, values))))
            case ast.Call() if _unpacks_last([*node.args, *node.keywords]):
                return self._call(node)
        return self._whole(node)

    def _is_constant(self, node: ast.expr) -> bool:
        """Whether it is a literal that cannot change or fail."""
        match node:
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as number):
                return number not in self._edited
            case ast.Tuple(items):
                return all(map(self._is_constant, items))
        return isinstance(node, ast.Constant) and node not in self._edited

    def _index(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Slice(lower, upper, step):
                return ast.Slice(*(end and self._expression(end) for end in (lower, upper, step)))
            case ast.Tuple(items):
                return ast.Tuple(list(map(self._index, items)), ast.Load())
            case ast.Starred(value):
                return ast.Starred(self._expression(value), ast.Load())
        return self._expression(node)

    def _call(self, node: ast.Call) -> ast.Name:
        callee = load(self.temporary(node.func))
        arguments = list(map(self._index, node.args))
        keywords = [ast.keyword(each.arg, self._expression(each.value)) for each in node.keywords]
        return self._value(Kind.CALL, node, ast.Call(callee, arguments, keywords))

    def _whole(self, node: ast.expr) -> ast.Name:
        first = len(self.operations)
        for variable in free_names(node):
            self._load(variable, node)
        loads = tuple(self.operations[first:])
        del self.operations[first:]
        is_text = isinstance(node, ast.JoinedStr)
        result = self._value(Kind.PYTHON if is_text else Kind.WHOLE, node, node)
        self.operations[-1].loads = loads
        return result

    def _assign(self, target: ast.expr, value: str) -> None:
        """Adds the operations that assign the temporary `value` to `target`."""
        if isinstance(target, ast.Name):
            statement = ast.Assign([store(target.id)], load(value))
            self._add(Kind.STORE, target, statement).variable = target.id
        elif isinstance(target, ast.Tuple | ast.List) and not _has_star(target.elts):
            names = [next(self._names) for _ in target.elts]
            self._add(Kind.UNPACK, target, unpacking(names, load(value)), *names)
            for inner, name in zip(target.elts, names, strict=True):
                self._assign(inner, name)
        else:
            self._add(Kind.PYTHON, target, ast.Assign([target], load(value)))

    def _update(self, node: ast.AugAssign) -> None:
        """`x.a += y` reads `x` once, for both the load and the store."""
        target = node.target
        if isinstance(target, ast.Name):
            old = self._load(target.id, target)
            place: ast.expr = target
        elif isinstance(target, ast.Attribute):
            place = _attribute(self.temporary(target.value), target.attr)
            old = self._value(Kind.ATTRIBUTE, target, place)
        else:
            holder = load(self.temporary(target.value))
            place = ast.Subscript(holder, self._index(target.slice), ast.Load())
            old = self._value(Kind.ITEM, target, place)
        value = self._expression(node.value)
        whole = placed(ast.BinOp(target, node.op, node.value), node)
        name = next(self._names)
        self._add(Kind.IN_PLACE, whole, _in_place(name, old, node.op, value), name)
        place = placed(copy.copy(place), target)
        vars(place)["ctx"] = ast.Store()
        self._assign(place, name)
        self.operations[-1].node = target


def _in_place(name: str, old: ast.Name, operator: ast.operator, value: ast.expr) -> ast.stmt:
    """`name = old; name += value`, as one statement."""
    steps = [ast.Assign([store(name)], old), ast.AugAssign(store(name), operator, value)]
    return ast.If(ast.Constant(True), steps, [])


def _attribute(holder: str, name: str) -> ast.Attribute:
    return ast.Attribute(load(holder), name, ast.Load())


def _kind_of(operator: ast.AST) -> Kind:
    return Kind.PYTHON if isinstance(operator, _ABOUT_OBJECTS) else Kind.OPERATOR


def _unpacks_last(arguments: Sequence[ast.AST]) -> bool:
    """Whether no argument is evaluated after a `*`, but for a name that is unpacked too."""
    from_star = itertools.dropwhile(lambda part: not _has_star([part]), arguments)
    later = list(from_star)[1:]
    return all(_has_star([part]) and isinstance(vars(part)["value"], ast.Name) for part in later)


def _has_star(parts: Sequence[ast.AST]) -> bool:
    is_double_star = (isinstance(part, ast.keyword) and part.arg is None for part in parts)
    return any(isinstance(part, ast.Starred) for part in parts) or any(is_double_star)
