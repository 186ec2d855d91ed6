"""Has the traceback of a cell that tracefn runs start at the user's own line."""

from typing import Any

from tracefn._notebook import hide_library_frames


def start_at_the_users_line(shell: Any, error: BaseException) -> None:
    """Call it in a handler, and follow it with a bare `raise`.

    On its way out the error gains the frames of the line that IPython made of the cell.
    """
    hide_library_frames(error)
    start = error.__traceback__

    def render() -> list[str]:
        del vars(error)["_render_traceback_"]
        return shell.InteractiveTB.structured_traceback(type(error), error, start, tb_offset=0)

    if start is not None and not hasattr(error, "_render_traceback_"):
        vars(error)["_render_traceback_"] = render
