"""How far a run has come: a live line on a terminal, and an occasional plain one elsewhere."""

import os
import sys
import time
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

from evalyard.reporters.overview import duration

if TYPE_CHECKING:
    from rich.live import Live
    from rich.text import Text

_STYLES = {"passed": "green", "failed": "red", "errored": "yellow"}
_BAR_WIDTH = 20
_PLAIN_EVERY_S = 10


class Progress:
    """Owns the stream, so that what is written appears above the live line. Not thread-safe."""

    def __init__(self, stream: TextIO) -> None:
        self.total = 0
        self._stream = stream
        self._counts = Counter(dict.fromkeys(_STYLES, 0))
        self._started = self._last_told = time.monotonic()
        self._live: Live | None = None
        self._shown = False

    def start(self) -> None:
        self._shown = True
        if self._stream.isatty() and os.environ.get("TERM") != "dumb":
            from rich.console import Console
            from rich.live import Live

            console = Console(file=self._stream, markup=False, emoji=False, highlight=False)
            self._live = Live(
                console=console,
                get_renderable=self._line,
                transient=True,
                refresh_per_second=5,
                redirect_stdout=sys.stdout is self._stream,
                redirect_stderr=sys.stderr.isatty(),
            )
            self._live.start(refresh=True)
            # A process that is killed could not bring back a hidden cursor.
            console.show_cursor()

    def stop(self) -> bool:
        """Whether it was being shown."""
        live, self._live = self._live, None
        shown, self._shown = self._shown, False
        if live:
            with suppress(OSError):
                live.stop()
        return shown

    def count(self, outcome: str) -> None:
        self._counts[outcome] += 1
        now = time.monotonic()
        if self._shown and not self._live and now - self._last_told >= _PLAIN_EVERY_S:
            self._last_told = now
            self.write(f"progress: {self._words()}")

    def write(self, text: str, outcome: str | None = None) -> None:
        """Writes printable lines. On a terminal the first word has the outcome's colour."""
        encoding = self._stream.encoding or "utf-8"
        text = text.encode(encoding, "backslashreplace").decode(encoding)
        # A run outlives its reader, as in `evalyard run | head`.
        with suppress(OSError):
            if self._live:
                from rich.text import Text

                styled = Text(text)
                styled.stylize(_STYLES.get(outcome or "", ""), 0, text.find(" "))
                self._live.console.print(styled, soft_wrap=True)
            else:
                self._stream.write(f"{text}\n")
                self._stream.flush()

    def _words(self) -> str:
        counts = dict(self._counts)
        done = sum(counts.values())
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        elapsed = duration(time.monotonic() - self._started)
        return f"{done}/{max(done, self.total)} attempts: {outcomes} ({elapsed})"

    def _line(self) -> "Text":
        from rich.text import Text

        done = sum(dict(self._counts).values())
        filled = _BAR_WIDTH * done // max(done, self.total, 1)
        full, empty = "━─" if (self._stream.encoding or "").lower() == "utf-8" else "#-"
        bar = (full * filled, "cyan"), (empty * (_BAR_WIDTH - filled), "dim")
        line = Text.assemble(*bar, " ", self._words(), no_wrap=True, overflow="crop")
        for outcome, style in _STYLES.items():
            line.highlight_regex(rf"\b[1-9]\d* {outcome}", style)
        return line
