"""Tracks the recheck before a kill: only evidence gathered after the decision may confirm it.

    none --a task is due--> asked --NVML answers--> answered --it is still due--> kill

Whenever that task is no longer the one that is due, the recheck is over.
"""

from dataclasses import dataclass, replace
from typing import Literal

Move = Literal["wait", "ask-nvml", "act"]


@dataclass(frozen=True)
class Recheck:
    """Holds how far a recheck has got, and which container it is for."""

    stage: Literal["none", "asked", "answered"] = "none"
    container: str = ""


def after_answer(recheck: Recheck) -> Recheck:
    """Moves a recheck from `asked` to `answered`, and leaves any other as it is.

    At `answered`, the containers are to be read again before the node is judged.
    """
    return replace(recheck, stage="answered") if recheck.stage == "asked" else recheck


def advance(recheck: Recheck, due: str | None, may_ask: bool) -> tuple[Recheck, Move]:
    """Returns the recheck's next state, and what the responder is to do.

    `due` is the container that the policy would replace now. `may_ask` paces any retries.
    """
    if due is not None and due == recheck.container:
        return (Recheck(), "act") if recheck.stage == "answered" else (recheck, "wait")
    if due is not None and may_ask:
        return Recheck("asked", due), "ask-nvml"
    return Recheck(), "wait"
