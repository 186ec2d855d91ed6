"""HTML views. Styles are inline and optional, since untrusted notebooks drop them."""

from collections.abc import Iterable, Sequence
from html import escape

from ._explanation import Explanation, outcome

ACCENT = "var(--jp-brand-color1, #1976d2)"
WARNING_ACCENT = "var(--jp-warn-color1, #f57c00)"
_CELL = "text-align:left;vertical-align:top;padding:1px 14px 1px 0;background:none;border:none"
_CODE = "background:none;padding:0;color:inherit;font-size:inherit;white-space:pre-wrap"


def code(text: str) -> str:
    return f'<code style="{_CODE}">{escape(text)}</code>' if text else ""


def prose(text: str) -> str:
    """Text in which backticks mark code."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return escape(text)
    return "".join(code(part) if index % 2 else escape(part) for index, part in enumerate(parts))


def table(rows: Iterable[Sequence[str]], heads: Sequence[str] = ()) -> str:
    """`rows` hold HTML."""

    def line(cells: Iterable[str], tag: str) -> str:
        inner = "".join(f'<{tag} style="{_CELL}">{cell}</{tag}>' for cell in cells)
        return f'<tr style="background:none">{inner}</tr>'

    body = "".join(line(row, "td") for row in rows)
    head = line(map(escape, heads), "th") if heads else ""
    style = "margin:2px 0;border:none;font-size:inherit;color:inherit;table-layout:auto"
    return f'<table style="{style}">{head}{body}</table>' if body else ""


def card(heading: str, body: str, accent: str = ACCENT) -> str:
    style = (
        f"border-left:3px solid {accent};padding:3px 10px;margin:3px 0;font-size:13px;"
        "color:var(--jp-ui-font-color1, inherit)"
    )
    return f'<div style="{style}"><b>{escape(heading)}</b>{body}</div>'


def explanation_body(explanation: Explanation) -> str:
    rows = [
        (
            code(row.path),
            code(row.change),
            prose(row.why) + (f"<br>{prose(row.source)}" if row.source else ""),
            escape(row.cost),
        )
        for row in explanation.rows
    ]
    notes = [f"<div>{prose(note)}</div>" for note in explanation.notes]
    fixes = [
        f"<div><b>{'Or' if index else 'Fix'}:</b> {code(fix.code)} — {prose(outcome(fix))}</div>"
        for index, fix in enumerate(explanation.fixes)
    ]
    return table(rows) + "".join(notes + fixes)


def explanation_html(explanation: Explanation, accent: str = ACCENT) -> str:
    return card(explanation.heading, explanation_body(explanation), accent)
