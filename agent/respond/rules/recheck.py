"""The second look before a kill: only evidence gathered after the decision may confirm it.

    none --a task is due, at a tick--> asked --NVML answers--> answered --it is still due--> kill

Whenever that task is no longer the one that is due, the look is over.
"""

from dataclasses import dataclass, replace
from typing import Literal

Move = Literal["wait", "ask-nvml", "act"]


@dataclass(frozen=True)
class SecondLook:
    stage: Literal["none", "asked", "answered"] = "none"
    container: str = ""


def after_answer(look: SecondLook) -> SecondLook:
    """At `answered`, the containers are to be read again before the node is judged."""
    return replace(look, stage="answered") if look.stage == "asked" else look


def advance(look: SecondLook, due: str | None, is_tick: bool) -> tuple[SecondLook, Move]:
    """`due` is the container that the policy would replace now."""
    if due is not None and due == look.container:
        return (SecondLook(), "act") if look.stage == "answered" else (look, "wait")
    if due is not None and is_tick:  # the tick sets the pace of any retries
        return SecondLook("asked", due), "ask-nvml"
    return SecondLook(), "wait"
