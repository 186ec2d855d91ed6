"""The commands of `%tracefn`, and the help.

Each command is a function that parses the text after its name, calls the library, and returns the
output to show. The table `COMMANDS` also drives the help, the usage errors and the Tab key.
"""

import ast
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tracefn
from tracefn._notebook import (
    CellOutput,
    MagicError,
    OptionChange,
    aligned,
    cut,
    suggest,
)

from ..display.messages import show_message
from ..display.output import is_kernel
from .cell_options import OPTIONS
from .cell_source import parse
from .session import Session
from .usage import NAMES, Option, names_after, one_of, parse_options, split_words, whole_number

STAGES = ("jaxpr", "stablehlo", "hlo", "python")
_ON_OFF = ("on", "off")
_USAGE_WIDTH = 32
_MOST_WORDS = 12


class Command(NamedTuple):
    """One command of `%tracefn`, with its help."""

    run: Callable[[Session, str], CellOutput | None]
    words: str
    """The arguments, as the help shows them. `f` names a Function, a jitted function or a cell."""
    help: str
    options: Sequence[Option] = ()
    takes_any_owner: bool = True
    """False if `f` has to be a Function or a run cell."""

    @property
    def usage(self) -> str:
        return " ".join([*self.words.split(), *(f"[{option.usage}]" for option in self.options)])


def _parse(name: str, text: str, least: int, most: int) -> tuple[list[str], dict[str, Any]]:
    """Returns the words and the flags of the command `name`, after checking how many words."""
    command = COMMANDS[name]
    flags, words = parse_options(split_words(text), command.options)
    if least <= len(words) <= most:
        return words, flags
    problem = "Something is missing"
    if len(words) > most:
        problem = f"`{cut(words[most])}` is one word too many"
    raise MagicError(f"{problem}. Write `%tracefn {name} {command.usage}`.")


def _parse_name(command: str, text: str, is_optional: bool = False) -> tuple[str, dict[str, Any]]:
    """Returns a command's one name, which may have spaces as in `f (jax.jit)`, and its flags."""
    words, flags = _parse(command, text, 0 if is_optional else 1, _MOST_WORDS)
    return " ".join(words), flags


def signatures(session: Session, text: str) -> CellOutput:
    name, _ = _parse_name("signatures", text)
    return session.answers.signatures(name)


def why(session: Session, text: str) -> CellOutput:
    name, _ = _parse_name("why", text, is_optional=session.run_cells.latest() is not None)
    return session.answers.why(name)


def fix(session: Session, text: str) -> CellOutput:
    name, flags = _parse_name("fix", text)
    change = OptionChange(
        pad="--pad" in flags,
        dynamic=names_after("--dynamic", flags),
        roll_loops="--roll-loops" in flags,
        follow="--follow" in flags,
        jit="--jit" in flags,
    )
    return session.answers.fix(name, change if flags else None)


def switch(name: str, session: Session, text: str) -> None:
    """Runs a command that takes only `on` or `off`."""
    (state,), _ = _parse(name, text, 1, 1)
    show_message(session.switch(name, one_of(state, _ON_OFF) == "on"))


def xla(session: Session, text: str) -> CellOutput | None:
    """Runs `%tracefn xla on|off [f]`. The name may also come before the state."""
    words, _ = _parse("xla", text, 1, 2)
    if len(words) == 1:
        switch("xla", session, text)
        return None
    state, name = sorted(words, key=lambda word: word.lower() not in _ON_OFF)
    state = one_of(state, _ON_OFF)
    session.switch_xla(name, state == "on")
    how = "one fused executable" if state == "on" else "replayed primitive by primitive"
    return CellOutput(f"XLA is {state} for {session.describe(name)}: {how}.")


def compare(session: Session, text: str) -> CellOutput:
    """Runs `%tracefn compare f(x)`, by evaluating that call with `f.compare` in place of `f`."""
    match parse(text.strip(), "The call").body:
        case [ast.Expr(ast.Call() as call)]:
            function = session.function(ast.unparse(call.func))
        case _:
            raise MagicError("Write one call, as in `%tracefn compare f(x)`.")
    if not isinstance(function, tracefn.Function):
        raise MagicError("A run cell has no call to compare. Run it with `--xla`, then `--no-xla`.")
    call.func = ast.Name("_tracefn_compare", ast.Load())
    code = compile(ast.fix_missing_locations(ast.Expression(call)), "<tracefn compare>", "eval")
    comparison = eval(code, session.namespace | {"_tracefn_compare": function.compare})
    return CellOutput(str(comparison), is_timed=True)


def profile(session: Session, text: str) -> CellOutput:
    name, _ = _parse_name("profile", text, is_optional=True)
    if name:
        return session.answers.profile(name)
    return session.answers.cell_profile(session.settings.slow_seconds or 0)


def ir(session: Session, text: str) -> CellOutput:
    name, flags = _parse_name("ir", text)
    stage = one_of(flags.get("--stage", "jaxpr"), STAGES)
    number = whole_number("--signature", flags["--signature"]) if "--signature" in flags else None
    return session.answers.program(name, stage, number)


def inspect(session: Session, text: str) -> CellOutput | None:
    """Runs `%tracefn inspect [f]`. With no name, it opens on the costliest owner."""
    name, _ = _parse_name("inspect", text, is_optional=True)
    if name:
        session.overview(name)  # This raises if the name stands for no owner.
    elif overviews := session.overviews():
        name = max(overviews, key=lambda name: overviews[name].total("seconds"))
    if not is_kernel(session.shell):
        return session.answers.inspector_copy(name)
    from ..widgets.inspector import Inspector

    inspector = Inspector(session.views, name)
    session.views.add(session.monitor.cells.current().key, inspector)
    inspector.show()
    return None


def report(session: Session, text: str) -> CellOutput:
    _, flags = _parse("report", text, 0, 0)
    paths = {form: flags[f"--{form}"] for form in ("html", "json") if f"--{form}" in flags}
    return session.answers.report(paths)


def expect(session: Session, text: str) -> CellOutput:
    """Runs `%tracefn expect [f] traces=N compiles=N`. It allows commas, and spaces around `=`."""
    words, _ = _parse("expect", re.sub(r"\s*=\s*", "=", text).replace(",", " "), 1, _MOST_WORDS)
    name = list(itertools.takewhile(lambda word: "=" not in word, words))
    limits = {}
    for term in words[len(name) :]:
        key, _, value = term.partition("=")
        if one_of(key, ("traces", "compiles")) in limits:
            raise MagicError(f"`{key}` is given twice.")
        limits[key.lower()] = whole_number(f"{key}=", value)
    if not limits:
        example = f"%tracefn expect {cut(words[0])} compiles=N"
        raise MagicError(f"Something is missing. Write `{example}`.")
    return session.answers.expect(" ".join(name), limits)


def cache(session: Session, text: str) -> CellOutput | None:
    words, _ = _parse("cache", text, 0, 1)
    word = one_of(words[0], (*_ON_OFF, "clear", "status")) if words else "status"
    try:
        if word == "status":
            return CellOutput(str(tracefn.disk_cache.status()))
        if word == "clear":
            tracefn.disk_cache.clear()
            return CellOutput("The disk cache is empty.")
        switch("cache", session, word)
        return None
    except OSError as error:
        raise MagicError(f"`cache {word}` failed: {error.strerror or error}.") from None


COMMANDS = {
    "signatures": Command(signatures, "f", "the signatures, with what differs «marked»"),
    "why": Command(why, "[f]", "the causes of its traces and compiles, and fixes"),
    "fix": Command(
        fix,
        "f",
        "apply those options or else the best fix, and print the line to keep",
        [
            Option("--pad"),
            Option("--dynamic", value=NAMES),
            Option("--roll-loops"),
            Option("--follow"),
            Option("--jit"),
        ],
    ),
    "xla": Command(
        xla,
        "on|off [f]",
        "switch XLA for one Function or all; never retraces",
        takes_any_owner=False,
    ),
    "auto": Command(
        functools.partial(switch, "auto"),
        "on|off",
        "make the loops of every later cell fast, as %%tracefn does",
    ),
    "eager": Command(
        functools.partial(switch, "eager"),
        "on|off",
        "run bodies as plain Python, for print and %debug",
    ),
    "compare": Command(
        compare, "f(x)", "run a call with XLA on and off, and compare", takes_any_owner=False
    ),
    "profile": Command(profile, "[f]", "the latest slow cell, or f's first call, by line"),
    "ir": Command(
        ir,
        "f",
        f"the program; S is {', '.join(STAGES)}",
        [Option("--stage", value="S"), Option("--signature", value="N")],
    ),
    "inspect": Command(inspect, "[f]", "the inspector: all of the above, live"),
    "watch": Command(
        functools.partial(switch, "watch"),
        "on|off",
        "record all that JAX compiles, as it does from the start",
    ),
    "report": Command(
        report,
        "",
        "where the time went, and what would save most",
        # `--times` changes nothing. Saved notebooks have it.
        [Option("--times"), Option("--html", value="FILE"), Option("--json", value="FILE")],
    ),
    "expect": Command(
        expect, "[f] traces=N compiles=N", "fail the cell if f, or else the notebook, made more"
    ),
    "cache": Command(cache, "[on|off|clear|status]", "executables on disk, across restarts"),
}


def help_text() -> str:
    """Builds the text of `%tracefn --help` from the tables of cell options and of commands."""
    forms = [
        ("%%tracefn predict(w, x: f32[batch, 3])", "header form: the cell is the function's body"),
        ("%%tracefn [names]", "def form: each def, or those named, is traced"),
        ("%%tracefn", "run form: the cell runs now, its array work compiled"),
    ]
    options = [(option.usage, option.help) for option in OPTIONS]
    commands = [("%tracefn", "list the Functions and jitted functions, with their counts")]
    commands += [(f"%tracefn {name} {each.usage}", each.help) for name, each in COMMANDS.items()]
    parts = [
        f"Cells\n{aligned(forms, '  ')}",
        "  Annotations such as f32[batch, 3], i32[None], bool[] and f32[*] fix a parameter's type.",
        f"Cell options\n{aligned(options, '  ')}",
        f"Commands\n{aligned(commands, '  ', _USAGE_WIDTH)}",
        "Turn notes off with %config TraceFn.notes = False",
    ]
    return "\n".join(parts)


def run_command(session: Session, line: str) -> CellOutput | None:
    """Runs the command that `line` starts with, or raises a MagicError that suggests one."""
    name, rest = [*line.split(None, 1), "", ""][:2]
    if not name or name.startswith("#"):
        return session.answers.listing()
    if name in ("--help", "-h", "help") or rest.strip() in ("--help", "-h"):
        return CellOutput(help_text())
    if name in COMMANDS:
        return COMMANDS[name].run(session, rest)
    if "(" in name or name.partition("=")[0] in (option.flag for option in OPTIONS):
        raise MagicError(
            "A header or a cell option needs two percent signs, on the cell's first line: "
            "`%%tracefn`."
        )
    if session.find(name) is not None:
        raise MagicError(f"`{cut(name)}` needs a command before it: `%tracefn why {cut(name)}`.")
    raise MagicError(f"There is no command `{cut(name)}`. {suggest(name, COMMANDS)}")
