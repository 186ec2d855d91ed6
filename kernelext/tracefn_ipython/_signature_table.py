"""The table of Functions, and that of one Function's signatures with their differences marked."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import tracefn
from tracefn._describe import count, cut
from tracefn.diagnostics._html import card, code, prose, table
from tracefn.signatures._differences import varying_parts
from tracefn.signatures._signature import Signature

from ._session import concretes_of, ledgers_of, total
from ._usage import columns

_ROWS_SHOWN = 50
_DIFFERENCES_SHOWN = 4
_VARIABLES_SHOWN = 8


class SignatureRow(NamedTuple):
    number: int
    parameters: list[tuple[str, bool]]
    """Each parameter's text, and whether it differs between the signatures."""
    details: list[str]
    """Differences that the parameters' texts do not show, the Variables used, and any reuse."""
    output: str
    hits: int

    def lines(self, with_hits: bool) -> list[str]:
        marked = (f"«{text}»" if differs else text for text, differs in self.parameters)
        hits = f"   {count(self.hits, 'hit')}" * with_hits
        first = f"  {self.number}. ({', '.join(marked)}) -> {self.output}{hits}"
        return [first, *(f"       {detail}" for detail in self.details)]

    def cells(self, with_hits: bool) -> list[str]:
        marked = (
            f"<u><b>{code(text)}</b></u>" if differs else code(text)
            for text, differs in self.parameters
        )
        details = "".join(f"<br><small>{prose(detail)}</small>" for detail in self.details)
        cells = [f"{self.number}.", f"({', '.join(marked)}){details}", f"→ {code(self.output)}"]
        return cells + [count(self.hits, "hit").replace(" ", "&nbsp;")] * with_hits


def signature_rows(function: tracefn.Function, start: int, stop: int) -> list[SignatureRow]:
    """Oldest first. What is marked differs between any two signatures, also outside these rows."""
    concretes = concretes_of(function)
    everything = [concrete._entry.signature for concrete in concretes]
    shown = everything[start:stop]
    contrasts = _contrasts(everything)
    events = (event for ledger in ledgers_of(function) for event in list(ledger.events))
    reused = {event.signature for event in events if event.kind == "reuse"}
    rows = []
    for index, varying in enumerate(varying_parts([*shown, *contrasts.values()])[: len(shown)]):
        concrete, parameters, details = concretes[start + index], [], []
        for name, text in shown[index].parameter_texts.items():
            parts = varying.pop(name, [])
            parameters.append((f"{cut(name)}: {text}", bool(parts)))
            if "…" in text or name not in contrasts:
                details += [part for part in parts if part != f"{name}: {text}"]
        details += [part for parts in varying.values() for part in parts]
        details = _first(details, _DIFFERENCES_SHOWN)
        details += _first(concrete._capture_texts(only_variables=True), _VARIABLES_SHOWN)
        details += ["reused an executable"] * (str(shown[index]) in reused)
        output, hits = concrete._output_text(), concrete._entry.hits
        rows.append(SignatureRow(start + index + 1, parameters, details, output, hits))
    return rows


def _contrasts(signatures: Sequence[Signature]) -> dict[str | None, Signature]:
    """The first signature, and for each parameter one in which it reads otherwise."""
    found: dict[str | None, Signature] = {}
    for signature in signatures:
        first = found.setdefault(None, signature).parameter_texts
        for name, text in signature.parameter_texts.items():
            if first.get(name) != text:
                found.setdefault(name, signature)
    return found


def _first(lines: list[str], limit: int) -> list[str]:
    return lines[:limit] + [f"… and {len(lines) - limit} more"] * (len(lines) > limit)


def signature_table(
    name: str, function: tracefn.Function, with_hits: bool = False
) -> tuple[str, str]:
    """As text and as HTML. Hit counts would fail a notebook test over one more call."""
    rows, number = signature_rows(function, 0, _ROWS_SHOWN), len(concretes_of(function))
    heading = f"{cut(name)}: {count(number, 'signature')}"
    more = f"… and {number - len(rows)} more" if number > len(rows) else ""
    lines = [heading, *(line for row in rows for line in row.lines(with_hits))]
    html = card(heading, table(row.cells(with_hits) for row in rows) + escape(more))
    return "\n".join(lines + [f"  {more}"] * bool(more)), html


def function_table(functions: dict[str, tracefn.Function]) -> tuple[str, str]:
    heads = ("Function", "calls", "traces", "compiles", "mode")
    rows = [
        (cut(name), *(str(total(function, head)) for head in heads[1:4]), mode_of(function))
        for name, function in functions.items()
    ]
    cells = [(code(row[0]), *map(escape, row[1:])) for row in rows]
    return columns([heads, *rows]), card("", table(cells, heads))


def mode_of(function: tracefn.Function) -> str:
    if tracefn.config.run_eagerly:
        return "eager"
    if function._definition.checks_numerics:
        return "checking numerics"
    return "XLA on" if function.jit_compile else "XLA off"
