"""The second look before a kill: only evidence gathered after the decision may confirm it.

    none --a task is due--> asked --NVML answers--> answered --it is still due--> kill

Whenever that task is no longer the one that is due, the look is over.
"""

from dataclasses import dataclass, replace
from typing import Literal

Move = Literal["wait", "ask-nvml", "act"]


@dataclass(frozen=True)
class Recheck:
    stage: Literal["none", "asked", "answered"] = "none"
    container: str = ""


def after_answer(look: Recheck) -> Recheck:
    """At `answered`, the containers are to be read again before the node is judged."""
    return replace(look, stage="answered") if look.stage == "asked" else look


def advance(look: Recheck, due: str | None, may_ask: bool) -> tuple[Recheck, Move]:
    """`due` is the container that the policy would replace now. `may_ask` paces any retries."""
    if due is not None and due == look.container:
        return (Recheck(), "act") if look.stage == "answered" else (look, "wait")
    if due is not None and may_ask:
        return Recheck("asked", due), "ask-nvml"
    return Recheck(), "wait"
