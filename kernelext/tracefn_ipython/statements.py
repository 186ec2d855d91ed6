"""Has each statement of a cell followed as it runs. IPython's own hooks are only around a cell."""

import contextlib
from collections.abc import Awaitable, Callable
from types import CodeType

from IPython.core.interactiveshell import InteractiveShell

from tracefn._notebook import Findings, following


class Statements:
    """Wraps one shell's `run_code`, and collects what the running cell's statements have used."""

    def __init__(self, shell: InteractiveShell, is_wanted: Callable[[], bool]) -> None:
        self._shell, self._is_wanted = shell, is_wanted
        self._findings = Findings()
        self._is_installed = False
        self._earlier = vars(shell).get("run_code")
        self._run_code: Callable[..., Awaitable[object]] = shell.run_code

    def install(self) -> None:
        vars(self._shell)["run_code"], self._is_installed = self._run, True

    def remove(self) -> None:
        """If another extension has wrapped this one since, it stays, and only passes calls on."""
        self._is_installed = False
        if vars(self._shell).get("run_code") == self._run:
            del self._shell.run_code
            vars(self._shell).update({"run_code": self._earlier} if self._earlier else {})

    async def _run(self, code: CodeType, *args: object, **kwargs: object) -> object:
        with self.following(code):
            return await self._run_code(code, *args, **kwargs)

    def following(
        self, code: CodeType, is_rewritten: bool = False
    ) -> contextlib.AbstractContextManager[None]:
        """A context around the run of some of a cell's code, or of its rewritten form."""
        if not (self._is_installed and self._is_wanted()):
            return contextlib.nullcontext()
        return following(code, self._shell.user_ns, self._findings, is_rewritten)

    def take_findings(self) -> Findings:
        findings, self._findings = self._findings, Findings()
        return findings
