"""Records of what happened. They hold text and numbers, never the user's values."""

from dataclasses import dataclass

from .exports import public


@public
@dataclass(frozen=True, slots=True)
class Cause:
    """One reason for a trace or a compile.

    `path` is what changed, as the user would type it (`batch['x']`, `cfg.lr`), and `before` and
    `after` describe its two values. `source` is the user's line that read it or forced the
    event, where there is one. docs/causes.md lists the kinds.
    """

    kind: str
    path: str = ""
    before: str = ""
    after: str = ""
    source: str | None = None


@public
@dataclass(frozen=True, slots=True)
class Event:
    """A `"trace"`, a `"compile"`, its `"interruption"`, or the `"reuse"` of an executable.

    `call` counts the Function's calls up to and including the one that caused the event.
    `from_disk` marks a compile that the disk cache served.
    """

    kind: str
    signature: str
    causes: tuple[Cause, ...]
    seconds: float
    call: int = 0
    from_disk: bool = False
