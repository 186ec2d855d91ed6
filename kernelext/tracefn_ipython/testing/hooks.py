"""The plugin's hooks: `--tracefn-update`, comparing by facts, and the `max_traces` marker.

pytest loads this in every run, so JAX and nbval are imported only where they are needed.
"""

import importlib.util
from collections.abc import Generator
from typing import Any

import pytest

from .comparison import compare_by_facts
from .facts import is_ours
from .saved_outputs import NotebookUpdate, describe_change

_UPDATE = pytest.StashKey[NotebookUpdate]()
_UPDATED = "tracefn_updated"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tracefn").addoption(
        "--tracefn-update",
        action="store_true",
        help="Run notebooks under nbval, and save the outputs that changed. "
        "A notebook with a failing cell is left as it is.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """Registers the marker, and turns nbval on for `--tracefn-update`."""
    config.addinivalue_line(
        "markers",
        "max_traces(n, /, *, compiles=None, jit=False): fail if it traces more than n times",
    )
    option = config.option
    if not option.tracefn_update:
        return
    if not hasattr(option, "nbval"):
        way_out = "enable it" if importlib.util.find_spec("nbval") else "install `tracefn[nbval]`"
        raise pytest.UsageError(f"--tracefn-update needs the nbval plugin: {way_out}.")
    if getattr(option, "dist", "no") not in ("no", "loadscope", "loadfile"):
        raise pytest.UsageError("--tracefn-update needs whole notebooks: add `--dist loadscope`.")
    option.nbval = option.nbval or not option.nbval_lax


def _is_cell(item: pytest.Item) -> bool:
    return type(item).__name__ == "IPyNbCell"


def _uses_tracefn(item: Any) -> bool:
    """Whether a notebook uses tracefn. Outputs count too, since a profile may load it."""
    cells = item.parent.nb.cells
    return any("tracefn" in c.source or any(map(is_ours, c.get("outputs", ()))) for c in cells)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    if _is_cell(item) and item.config.option.tracefn_update:
        return (yield from _updating(item))
    if _is_cell(item) and _uses_tracefn(item):
        compare_by_facts(item)
    marker = item.get_closest_marker("max_traces")
    if marker is None:
        return (yield)
    import tracefn

    with tracefn.budget(*_limits(marker)):
        return (yield)


def _limits(marker: pytest.Mark) -> tuple[int, int | None, bool]:
    """Returns the arguments for `tracefn.budget`, or fails the test if the marker is malformed."""
    is_known = set(marker.kwargs) <= {"compiles", "jit"}
    match marker.args, marker.kwargs.get("compiles"), marker.kwargs.get("jit", False):
        case (int(traces),), (int() | None) as compiles, bool(jit) if is_known:
            return traces, compiles, jit
    pytest.fail("Write the marker as `max_traces(2)` or `max_traces(2, compiles=1)`.", False)


def _updating(item: Any) -> Generator[None, None, None]:
    """Wraps the run of one cell under `--tracefn-update`. The last cell saves the notebook."""
    notebook = item.parent
    if _UPDATE not in notebook.stash:
        selected = [other.cell_num for other in item.session.items if other.parent is notebook]
        notebook.stash[_UPDATE] = NotebookUpdate(notebook.path, notebook.nb, selected)
    update = notebook.stash[_UPDATE]
    try:
        with update.running(item):
            yield
    finally:
        if saved := update.save_if_complete():
            cells = ", ".join(map(str, saved))
            # A property reaches the summary from an xdist worker too.
            item.user_properties.append((_UPDATED, f"{notebook.nodeid}: cells {cells}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: Any) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Adds a diff to a cell's failure. Of a new or missing output, nbval names only the type."""
    report = yield
    differs = report.failed and _is_cell(item) and "Cell outputs differ" in report.longreprtext
    if differs and _uses_tracefn(item):
        change = describe_change(item.cell.outputs, item.test_outputs)
        report.longrepr = f"{report.longreprtext}\n\n{change}"
    return report


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """Lists the notebooks that `--tracefn-update` saved."""
    if not config.option.tracefn_update:
        return
    reports = [report for group in terminalreporter.stats.values() for report in group]
    updated = {
        value: None
        for report in reports
        for name, value in getattr(report, "user_properties", ())
        if name == _UPDATED
    }
    terminalreporter.section("tracefn")
    for line in [f"Updated {notebook}" for notebook in updated] or ["No notebook was updated."]:
        terminalreporter.line(line)
    if terminalreporter.stats.keys() & {"failed", "error"}:
        terminalreporter.line("A notebook with a failing cell is left as it is.")
