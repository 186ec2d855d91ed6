"""Reads the facts from a cell's outputs, and finds the regressions among them.

The facts are how often each Function traced and compiled, and for which signatures. The note
`step: 2 traces, 1 XLA compile` has these in its metadata, as `CellOutput.metadata` wrote them:

    {"counts": [["in this cell", "step", "traces", 2, False], ...],
     "signatures": {"step": ["9f2c…", "41be…"]}}

A run regresses if a count is higher than the saved one, or if it has a signature that was not
saved. Where an output has no such metadata, its text is parsed with the patterns in `wording`.
"""

import collections
import copy
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import wording

OutputNode = Mapping[str, Any]
"""An output as a notebook's JSON has it."""

_OUR_ERRORS = ("MagicError", "ExpectationError", "BudgetError")


class _CountKey(NamedTuple):
    """What a count is of, such as the `traces` of `step`, `in this cell`."""

    scope: str
    name: str
    noun: str


class CellFacts:
    """The facts in one cell's outputs, and the outputs that are left without tracefn's text.

    `error_is_ours` says that an error among the outputs was raised by tracefn itself.
    """

    def __init__(self, outputs: Sequence[OutputNode], error_is_ours: bool = False) -> None:
        self._error_is_ours = error_is_ours
        self._counts = collections.Counter[_CountKey]()
        self._may_be_new: set[_CountKey] = set()
        """The counts that a saved output may lack without meaning zero."""
        # Signatures, in three forms. A note's are under the Function's name, and a table's are
        # under that name with a colon.
        self._digests = collections.defaultdict[str, list[str]](list)
        self._in_full = collections.defaultdict[str, list[str]](list)
        """Only a run under pytest has these, in the same order as the digests."""
        self._abbreviated = collections.defaultdict[str, list[str]](list)
        """From the text of the first release, which saved no digests."""
        self._is_partial = False
        """Whether some Functions or signatures are not listed."""
        self.others: list[OutputNode] = []
        """The user's own outputs, to be compared word for word."""
        for output in outputs:
            if is_ours(output):
                self._read_ours(output)
            else:
                self.others.append(self._without_ours(output))

    # Reading.

    def _read_ours(self, output: OutputNode) -> None:
        """Adds the signatures and counts in an output's metadata, or else parses its text."""
        marked = metadata_of(output)
        for table, field in ((self._digests, "signatures"), (self._in_full, "in_full")):
            for name, texts in marked.get(field, {}).items():
                table[name] += texts
        for scope, name, noun, number, may_be_new in marked.get("counts", ()):
            self._add(_CountKey(scope, name, noun), number, may_be_new)
        self._is_partial |= marked.get("is_partial", False)
        if "counts" not in marked:
            self._read_text(marked.get("text", plain_text(output)))

    def _add(self, key: _CountKey, number: int, may_be_new: bool) -> None:
        self._counts[key] += number
        if may_be_new:
            self._may_be_new.add(key)

    def _read_text(self, text: str) -> None:
        name = ""
        for line in text.splitlines():
            self._is_partial |= bool(wording.AND_MORE.match(line))
            if not line.startswith(" "):
                name = self._read_heading(line, wording.HEADINGS)
            if first := wording.FIRST_CALL.search(line):
                self._abbreviated[name].append(first[1])
            elif row := wording.SIGNATURE_ROW.match(line):
                self._abbreviated[f"{name}:"].append(re.sub("[«»]", "", row[1]))

    def _read_heading(self, line: str, scopes: Iterable[str]) -> str:
        """Adds the counts in a heading, and returns its name. Returns "" for any other line."""
        for scope in scopes:
            if found := re.match(wording.HEADINGS[scope], line):
                numbers = found.groupdict()
                name = numbers.pop("name")
                # An earlier release may have had another name for one like `f (jax.jit)`.
                is_jitted = name.endswith(")")
                for noun, number in numbers.items():
                    if number is not None:
                        self._add(_CountKey(scope, name, noun), int(number), is_jitted)
                return name
        return ""

    def _without_ours(self, output: OutputNode) -> OutputNode:
        """Copies one of the user's outputs, without any text of tracefn's that it holds.

        Of one of tracefn's own errors, only the class and the subject are left to compare.
        """
        rest: Any = copy.deepcopy(output)
        if output["output_type"] == "stream":
            rest["text"] = "".join(self._users_lines("".join(output["text"])))
        # The message of a `CheckError` is the one that the user gave to `check`.
        elif output["output_type"] == "error" and output["ename"] != "CheckError":
            message = "".join(self._users_lines(output["evalue"]))
            subject = wording.ERROR_SUBJECT.match(message)
            if output["ename"] in _OUR_ERRORS:
                message = ""
            elif subject and self._error_is_ours:
                message = subject[0]
            rest["evalue"] = message
        return rest

    def _users_lines(self, text: str) -> Iterator[str]:
        """Yields the lines of `text`, with one placeholder for each block of tracefn's.

        A block is a heading with the indented lines below it. The heading's counts are added.
        """
        is_in_block = False
        for line in text.splitlines(keepends=True):
            if is_in_block and line.startswith("  "):
                continue
            follows_a_block = is_in_block
            name = self._read_heading(line, wording.PRINTED_SCOPES)
            error = wording.PRINTED_ERROR.match(line)
            is_in_block = bool(name or error or wording.UNCOUNTED_HEADING.match(line))
            if error:
                yield f"{error[0]}\n"
            elif not is_in_block:
                yield line
            elif not follows_a_block:  # A report counts as one, however many owners it lists.
                yield "(tracefn)\n"

    # Comparing.

    def regressions(self, saved: "CellFacts") -> Iterator[str]:
        """Yields a message for each count above the saved one, and for signatures not saved."""
        for key, number in self._counts.items():
            limit = saved._counts.get(key) if key in self._may_be_new else saved._limit(key)
            if limit is not None and number > limit:
                where = " in this cell" if key.scope == "in this cell" else ""
                yield f"`{key.name}`: {key.noun}{where} went from {limit} to {number}."
        for name, texts in self._in_full.items():
            for text in saved._unsaved(name, texts, self._digests[name])[:1]:
                shown = text if len(text) <= 400 else f"{text[:400]}…"
                yield f"`{name.rstrip(':')}` has a signature that was not saved: {shown}"

    def _limit(self, key: _CountKey) -> int | None:
        """Returns the highest value that these saved facts allow for a count, or None for any.

        A Function that had no note under the cell did not trace there, so its limit is zero.
        """
        if key in self._counts or key.scope != "in this cell":
            return self._counts.get(key)
        # The cell showed the warning "f traced N times" in place of the usual note.
        if _CountKey("storm", key.name, "traces") in self._counts:
            return self._counts.get(key._replace(scope="storm"))
        return None if self._is_partial else 0

    def _unsaved(self, name: str, texts: Sequence[str], digests: Sequence[str]) -> list[str]:
        """Returns those of a run's signatures that these saved facts show to be new."""
        if name in self._digests:
            pairs = zip(texts, digests, strict=True)
            return [text for text, digest in pairs if digest not in self._digests[name]]
        shown = self._abbreviated[name]
        unknown = [text for text in texts if not any(wording.abbreviates(s, text) for s in shown)]
        # A table shows all signatures, but a note shows only that of the first call.
        is_certain = not self._is_partial if name.endswith(":") else len(unknown) == len(texts)
        return unknown if shown and is_certain else []


def metadata_of(output: OutputNode) -> dict[str, Any]:
    """Returns tracefn's part of an output's metadata."""
    return output.get("metadata", {}).get("tracefn", {})


def plain_text(output: OutputNode) -> str:
    return "".join(output.get("data", {}).get("text/plain", ""))


def is_ours(output: OutputNode) -> bool:
    """Whether tracefn displayed an output. One with no data is the compile indicator's."""
    html = "".join(output.get("data", {}).get("text/html", ""))
    is_marked = "tracefn" in output.get("metadata", {}) or output.get("data") == {}
    return output["output_type"] == "display_data" and (
        is_marked or html.startswith(wording.RELEASED_HTML)
    )
