"""One frame of `status --watch`: the `status` screen with trends, cut to fit the terminal."""

from collections import deque

from rich.console import Console
from rich.text import Text

from agent.status.screen import status_blocks
from agent.status.tables import TREND_LENGTH, Document, duration, faint
from agent.util.errors import AgentError
from agent.util.screen import STYLES, render, text

_STALE_AFTER = 5.0


class LiveScreen:
    def __init__(self) -> None:
        self._latest: Document | AgentError | None = None
        self._source = ""
        self._trends: dict[str, deque[int | None]] = {}

    def take(self, look: Document | AgentError, source: str) -> None:
        """An error takes the place of the last document, which no longer tells of the present."""
        self._latest, self._source = look, source
        gpus = () if isinstance(look, AgentError) else look["gpus"]
        earlier, self._trends = self._trends, {}
        for gpu in gpus:
            trend = earlier.get(gpu["uuid"], deque(maxlen=TREND_LENGTH))
            trend.append(gpu["utilization"])
            self._trends[gpu["uuid"]] = trend

    def lines(self, console: Console, age: float) -> list[str]:
        """At most as many as the console is high. `age` is that of the latest look."""
        room = max(1, console.height - 1)
        body = self._body(console, brief=False)
        if len(body) > room:
            body = self._body(console, brief=True)
        footer = render([self._footer(age, hidden=len(body) - room)], console)[:1]
        shown = body[:room] + [""] * (room - len(body))
        return (shown + footer)[: console.height]

    @staticmethod
    def staleness(age: float) -> str:
        return f"STALE: no answer for {duration(age)}" if age >= _STALE_AFTER else ""

    def _body(self, console: Console, *, brief: bool) -> list[str]:
        look = self._latest
        if look is None:
            return []
        if isinstance(look, AgentError):
            return render([text(look.cause, STYLES["unknown"]), text(look.fix)], console)
        return render(status_blocks(look, console.width, self._trends, brief=brief), console)

    def _footer(self, age: float, hidden: int) -> Text:
        parts = [faint("q quits"), faint(self._source)]
        if hidden > 0:
            parts.insert(0, text(f"{hidden} more below", "bold"))
        if warning := self.staleness(age):
            parts.insert(0, text(warning, STYLES["unknown"]))
        return Text("   ").join(parts)
