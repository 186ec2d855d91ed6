"""Compares a cell with its earlier text, to find the numbers that the user keeps editing."""

import ast
from collections.abc import Iterator, Sequence


class Literals:
    """The number literals of one text of a cell.

    One is known by the statement that it stands in, with the numbers left out, and its place there.
    """

    def __init__(self, statements: Sequence[ast.stmt], earlier: "Literals | None") -> None:
        self._nodes = dict(_literals(statements))
        self._edited = {key for key in self._nodes if earlier and earlier._differs(key, self)}
        self.edited = {self._nodes[key] for key in self._edited}
        """The nodes that have had another value, and so are better inputs than constants."""

    def _differs(self, key: tuple[str, int, int], later: "Literals") -> bool:
        node = self._nodes.get(key)
        return key in self._edited or (node is not None and node.value != later._nodes[key].value)


def _literals(
    statements: Sequence[ast.stmt],
) -> Iterator[tuple[tuple[str, int, int], ast.Constant]]:
    seen: dict[str, int] = {}
    for node in (part for statement in statements for part in ast.walk(statement)):
        if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr):
            numbers = [part for part in ast.walk(node) if _is_number(part)]
            form = " ".join(map(_label, ast.walk(node))) if numbers else ""
            seen[form] = seen.get(form, 0) + 1
            yield from (((form, seen[form], at), x) for at, x in enumerate(numbers))  # type: ignore[misc]


def _is_number(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) in (int, float)


def _label(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", None) or type(node).__name__
