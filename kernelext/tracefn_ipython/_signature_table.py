"""A Function's concrete signatures, with what differs between them marked."""

from html import escape
from typing import NamedTuple

import tracefn
from tracefn._describe import count
from tracefn.diagnostics._html import card, code, table
from tracefn.signatures._differences import varying_parts

from ._usage import columns

_ROWS_SHOWN = 50


class SignatureRow(NamedTuple):
    concrete: tracefn.ConcreteFunction
    parameters: list[tuple[str, bool]]
    """Each parameter's text, and whether it differs between the signatures."""
    details: list[str]
    """Differences that the parameters' texts do not show, and the Variables used."""
    output: str
    hits: int

    def text(self) -> str:
        marked = (f"«{text}»" if differs else text for text, differs in self.parameters)
        return f"({', '.join(marked)})"

    def html(self) -> str:
        style = "text-decoration:underline;text-underline-offset:3px"
        marked = (
            f'<b style="{style}">{code(text)}</b>' if differs else code(text)
            for text, differs in self.parameters
        )
        details = "".join(f"<br>{code(detail)}" for detail in self.details)
        return f"({', '.join(marked)}){details}"


def signature_rows(function: tracefn.Function, limit: int = _ROWS_SHOWN) -> list[SignatureRow]:
    """The first `limit`, oldest first."""
    concretes = function.concrete_functions[:limit]
    signatures = [concrete._entry.signature for concrete in concretes]
    rows = []
    for concrete, signature, varying in zip(
        concretes, signatures, varying_parts(signatures), strict=True
    ):
        parameters, details = [], []
        for name, text in signature.parameter_texts.items():
            parts = varying.pop(name, [])
            parameters.append((f"{name}: {text}", bool(parts)))
            texts = {other.parameter_texts.get(name) for other in signatures}
            if "…" in text or len(texts) == 1:
                details += [part for part in parts if part != parameters[-1][0]][:4]
        details += [part for parts in varying.values() for part in parts]
        details += concrete._capture_texts(only_variables=True)[:8]
        rows.append(
            SignatureRow(
                concrete, parameters, details, concrete._output_text(), concrete._entry.hits
            )
        )
    return rows


def signature_table(name: str, function: tracefn.Function) -> tuple[str, str]:
    """As text and as HTML. Hit counts are left out, so that they do not fail a notebook test."""
    rows, total = signature_rows(function), len(function.concrete_functions)
    heading = f"{name}: {count(total, 'signature')}"
    more = f"… and {total - len(rows)} more" if total > len(rows) else ""
    lines = [heading]
    for number, row in enumerate(rows, 1):
        lines.append(f"  {number}. {row.text()} -> {row.output}")
        lines += [f"       {detail}" for detail in row.details]
    cells = [
        (f"{number}.", row.html(), f"→ {code(row.output)}") for number, row in enumerate(rows, 1)
    ]
    return "\n".join(lines + [f"  {more}"] * bool(more)), card(heading, table(cells) + escape(more))


def function_table(functions: dict[str, tracefn.Function]) -> tuple[str, str]:
    heads = ("Function", "calls", "traces", "compiles", "mode")
    rows = []
    for name, function in functions.items():
        ledgers = [dispatcher.definition.ledger for dispatcher in function._dispatchers()]
        counts = (sum(getattr(ledger, head) for ledger in ledgers) for head in heads[1:4])
        rows.append((name, *map(str, counts), mode_of(function)))
    cells = [(code(row[0]), *map(escape, row[1:])) for row in rows]
    return columns([heads, *rows]), card("Functions", table(cells, heads))


def mode_of(function: tracefn.Function) -> str:
    if tracefn.config.run_eagerly:
        return "eager"
    if function._definition.checks_numerics:
        return "checking numerics"
    return "XLA on" if function.jit_compile else "XLA off"
