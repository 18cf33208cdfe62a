"""What `cordon` and `uncordon` say."""

import contextlib

from agent.advertise import cordon as actions
from agent.advertise.steps import Narrator
from agent.cli.maintenance import warn_if_unsaved
from agent.config.schema import Config
from agent.host.machine import this_machine
from agent.host.state_files import Stores
from agent.model.phrases import listing
from agent.util.say import say


def cordon(config: Config, name: str, reason: str) -> None:
    with contextlib.closing(this_machine(config)) as machine:
        placed, notes = actions.cordon(machine, config, Narrator(dry_run=False), name, reason)
    say(f"Cordoned {placed.title}.")
    for note in notes:
        say(note)
    warn_if_unsaved(Stores(config.paths).cordons)


def uncordon(config: Config, name: str) -> None:
    with contextlib.closing(this_machine(config)) as machine:
        lifted = actions.uncordon(machine, config, Narrator(dry_run=False), name)
    titles = listing(cordon.title for cordon in lifted)
    say(f"Uncordoned {titles}." if lifted else "That GPU was not cordoned.")
    warn_if_unsaved(Stores(config.paths).cordons)
