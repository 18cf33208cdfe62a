"""Draws one frame of `status --watch`: the `status` screen with trends, cut to fit the terminal."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Generic, TypeVar

from rich.console import Console, RenderableType
from rich.text import Text

from agent.status.screen import status_blocks
from agent.status.tables import TREND_LENGTH, duration, faint
from agent.util.errors import AgentError
from agent.util.screen import STYLES, render, text

if TYPE_CHECKING:
    from agent.status.records import Status

_STALE_AFTER = 5.0


Shown = TypeVar("Shown")


class LiveScreen(Generic[Shown]):
    """Draws the latest document, cut to fit the terminal, above a footer."""

    def __init__(self) -> None:
        self._latest: Shown | AgentError | None = None
        self._source = ""

    def take(self, latest: Shown | AgentError, source: str) -> None:
        """Takes a document, or an error in the place of one that no longer tells of the present."""
        self._latest, self._source = latest, source

    def blocks(self, shown: Shown, width: int, *, brief: bool) -> Iterable[RenderableType]:
        """Gives what to draw. `brief` asks for less, as the whole does not fit."""
        raise NotImplementedError

    def lines(self, console: Console, age: float) -> list[str]:
        """Returns a frame no higher than the console. `age` is the latest scan's, in seconds."""
        room = max(1, console.height - 1)
        body = self._body(console, brief=False)
        if len(body) > room:
            body = self._body(console, brief=True)
        footer = render([self._footer(age, hidden=len(body) - room)], console)[:1]
        shown = body[:room] + [""] * (room - len(body))
        return (shown + footer)[: console.height]

    @staticmethod
    def staleness(age: float) -> str:
        """Returns the footer's warning for a scan of that age, or "" while it is fresh."""
        return f"STALE: no answer for {duration(age)}" if age >= _STALE_AFTER else ""

    def _body(self, console: Console, *, brief: bool) -> list[str]:
        latest = self._latest
        if latest is None:
            return []
        if isinstance(latest, AgentError):
            return render([text(latest.cause, STYLES["unknown"]), text(latest.fix)], console)
        return render(self.blocks(latest, console.width, brief=brief), console)

    def _footer(self, age: float, hidden: int) -> Text:
        parts = [faint("q quits"), faint(self._source)]
        if hidden > 0:
            parts.insert(0, text(f"{hidden} more below", "bold"))
        if warning := self.staleness(age):
            parts.insert(0, text(warning, STYLES["unknown"]))
        return Text("   ").join(parts)


class LiveStatus(LiveScreen["Status"]):
    """Draws the `status` screen, with each GPU's recent utilisation."""

    def __init__(self) -> None:
        super().__init__()
        self._trends: dict[str, deque[int | None]] = {}

    def take(self, latest: Status | AgentError, source: str) -> None:
        """Takes a document, and adds to each GPU's trend. An error clears the trends."""
        super().take(latest, source)
        gpus = [] if isinstance(latest, AgentError) else latest["gpus"]
        earlier, self._trends = self._trends, {}
        for gpu in gpus:
            trend = earlier.get(gpu["uuid"], deque(maxlen=TREND_LENGTH))
            trend.append(gpu["utilization"])
            self._trends[gpu["uuid"]] = trend

    def blocks(self, shown: Status, width: int, *, brief: bool) -> Iterable[RenderableType]:
        """Gives the blocks of the `status` screen, with a TREND column."""
        return status_blocks(shown, width, self._trends, brief=brief)
