"""Shows that a long compile is under way, and takes that back when it is over."""

import contextvars
import sys
import threading
import uuid
from html import escape
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from tracefn._notebook import Observer, Output, cut

from .output import reaches_a_front_end

PATIENCE_SECONDS = 1.0


class CompileIndicator(Observer):
    """The line that shows while XLA has been compiling for over a second."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._timers: dict[int, threading.Timer] = {}
        """By the thread that is compiling."""
        self._is_showing = False
        self._display_id: str | None = None
        self._lock = threading.Lock()

    def new_cell(self) -> None:
        self._display_id = None

    def compile_started(self, name: str) -> None:
        # The context tells the kernel which cell an output belongs to.
        context, thread = contextvars.copy_context(), threading.get_ident()
        timer = threading.Timer(PATIENCE_SECONDS, context.run, (self._appear, thread, name))
        timer.daemon = True
        with self._lock:
            self._timers[thread] = timer
        timer.start()

    def compile_ended(self, name: str) -> None:
        with self._lock:
            if timer := self._timers.pop(threading.get_ident(), None):
                timer.cancel()
            if self._is_showing and not self._timers:
                self._is_showing = False
                self._draw("")

    def _appear(self, thread: int, name: str) -> None:
        with self._lock:
            if self._timers.get(thread) is threading.current_thread():
                self._is_showing = True
                self._draw(f"XLA is compiling {cut(name, 40)}… An interrupt waits for its end.")

    def _draw(self, text: str) -> None:
        if reaches_a_front_end(self._shell):
            self._update_output(self._shell.display_pub, text)
        elif sys.stderr.isatty():
            sys.stderr.write(f"\x1b[K{text}" + "\b" * len(text))
            sys.stderr.flush()

    def _update_output(self, publisher: Any, text: str) -> None:
        """The output starts and ends blank. With no data at all, nbconvert would warn of it."""
        if self._display_id is None:
            self._display_id = uuid.uuid4().hex
            publisher.publish({}, transient={"display_id": self._display_id})
        html = f'<div style="font-size:13px"><progress></progress> {escape(text)}</div>'
        output, place = Output(text, html * bool(text)), {"display_id": self._display_id}
        publisher.publish(output.data(), output.metadata(), transient=place, update=True)
