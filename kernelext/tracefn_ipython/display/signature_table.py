"""The table of Functions, and that of one Function's signatures with their differences marked."""

import itertools
import re
from collections.abc import Iterable
from html import escape
from typing import NamedTuple

import tracefn
from tracefn._notebook import Overview, Signature, card, code, count, cut, table, varying_parts

from ..usage import columns

_ROWS_SHOWN = 50
_DIFFERENCES_SHOWN = 4
_VARIABLES_SHOWN = 8
# A longer type is not repeated down the rows, where it would bury what differs.
_REPEATED_WIDTH = 40
_AS_ABOVE = "(as above)"
# A type such as `f32[2,3]` or `Literal[0.1]`, a word, or any other character.
_PIECE = re.compile(r"(?:weak )?\w+\[[^\]]*\]|\w+|.", re.DOTALL)

Marked = list[tuple[str, bool]]
"""Pieces of text, each with whether it differs between the signatures."""


class SignatureRow(NamedTuple):
    """One signature in the table, as text or as HTML."""

    number: int
    signature: Marked
    details: list[str]
    """Differences that the signature's text does not show, and the Variables used."""
    output: str
    is_reuse: bool
    hits: int

    def _remarks(self, with_hits: bool) -> list[str]:
        return ["executable reused" * self.is_reuse] + [count(self.hits, "hit")] * with_hits

    def lines(self, with_hits: bool) -> list[str]:
        marked = "".join(f"«{text}»" if differs else text for text, differs in self.signature)
        first = [f"  {self.number}. {marked} -> {self.output}", *self._remarks(with_hits)]
        return ["   ".join(filter(None, first)), *(f"       {line}" for line in self.details)]

    def cells(self, with_hits: bool) -> list[str]:
        marked = "".join(
            f"<u><b>{code(text)}</b></u>" if differs else code(text)
            for text, differs in [*self.signature, (f" → {self.output}", False)]
        )
        details = "".join(f"<br><small>{escape(line)}</small>" for line in self.details)
        remarks = (remark.replace(" ", "&nbsp;") for remark in self._remarks(with_hits))
        return [f"{self.number}.", marked + details, *remarks]


def signature_rows(function: tracefn.Function, start: int, stop: int) -> list[SignatureRow]:
    """Oldest first. What is marked differs between any two signatures, also outside these rows."""
    concretes = Overview(function).signatures()
    signatures = [concrete.signature for concrete in concretes]
    texts: dict[str, dict[str, Signature]] = {}
    for signature in signatures:
        for name, text in signature.parameter_texts.items():
            texts.setdefault(name, {}).setdefault(text, signature)
    places = {name: _differing_pieces(variants) for name, variants in texts.items()}
    contrasts = [other for variants in texts.values() for other in list(variants.values())[:2]]
    shown = signatures[start:stop]
    events = (event for log in Overview(function).logs for event in list(log.events))
    reused = {event.signature for event in events if event.kind == "reuse"}
    outputs = [concrete.output_text() for concrete in concretes[start:stop]]
    rows = []
    for index, varying in enumerate(
        varying_parts([*shown, *dict.fromkeys(contrasts)])[: len(shown)]
    ):
        concrete, pieces, details = concretes[start + index], [("(", False)], []
        for position, (name, text) in enumerate(shown[index].parameter_texts.items()):
            parts = varying.pop(name, [])
            pieces.append((f"{', ' * bool(position)}{cut(name)}: ", False))
            if index and not parts and len(texts[name]) == 1 and len(text) > _REPEATED_WIDTH:
                pieces.append((_AS_ABOVE, False))
            elif places[name]:
                pieces += [(p, i in places[name]) for i, p in enumerate(_PIECE.findall(text))]
            else:
                pieces.append((text, bool(parts)))
            if "…" in text or len(texts[name]) == 1:
                details += [part for part in parts if part != f"{name}: {text}"]
        details += [part for parts in varying.values() for part in parts]
        details = _first(details, _DIFFERENCES_SHOWN)
        details += _first(concrete.variable_texts(), _VARIABLES_SHOWN)
        marked, is_reuse = _joined([*pieces, (")", False)]), str(shown[index]) in reused
        output, hits = outputs[index], concrete.hits
        if index and len(output) > _REPEATED_WIDTH and output == outputs[index - 1]:
            output = _AS_ABOVE
        rows.append(SignatureRow(start + index + 1, marked, details, output, is_reuse, hits))
    return rows


def _differing_pieces(texts: Iterable[str]) -> set[int]:
    """Their positions, or none if the texts do not line up."""
    split = [_PIECE.findall(text) for text in texts]
    if len(set(map(len, split))) > 1:
        return set()
    return {index for index, column in enumerate(zip(*split, strict=True)) if len(set(column)) > 1}


def _joined(pieces: Marked) -> Marked:
    groups = itertools.groupby(pieces, key=lambda piece: piece[1])
    return [("".join(text for text, _ in group), differs) for differs, group in groups]


def _first(lines: list[str], limit: int) -> list[str]:
    return lines[:limit] + [f"… and {len(lines) - limit} more"] * (len(lines) > limit)


def signature_table(
    name: str, function: tracefn.Function, with_hits: bool = False
) -> tuple[str, str]:
    """As text and as HTML. Hit counts would fail a notebook test over one more call."""
    rows, number = signature_rows(function, 0, _ROWS_SHOWN), len(Overview(function).signatures())
    heading = f"{cut(name)}: {count(number, 'signature')}"
    more = f"… and {number - len(rows)} more" if number > len(rows) else ""
    lines = [heading, *(line for row in rows for line in row.lines(with_hits))]
    html = card(heading, table(row.cells(with_hits) for row in rows) + escape(more))
    return "\n".join(lines + [f"  {more}"] * bool(more)), html


def function_table(functions: dict[str, tracefn.Function]) -> tuple[str, str]:
    heads = ("Function", "calls", "traces", "compiles", "mode")
    rows = [
        (
            cut(name),
            *(str(Overview(function).total(head)) for head in heads[1:4]),
            mode_of(function),
        )
        for name, function in functions.items()
    ]
    cells = [(code(row[0]), *map(escape, row[1:])) for row in rows]
    return columns([heads, *rows]), card("", table(cells, heads))


def mode_of(function: tracefn.Function) -> str:
    if tracefn.config.run_eagerly:
        return "eager"
    if Overview(function).checks_numerics:
        return "checking numerics"
    return "XLA on" if function.jit_compile else "XLA off"
