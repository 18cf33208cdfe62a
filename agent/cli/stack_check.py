"""Runs `stack check`, against the swarm if a manager is in reach."""

import json
import os
from collections.abc import Sequence

from agent.cluster.records import Swarm
from agent.cluster.swarm import read_swarm
from agent.config.schema import Config
from agent.stack.document import stack_document, unreadable_document
from agent.stack.files import read_env_files, read_stack_files
from agent.stack.records import UnreadableError
from agent.stack.rules.check import NoManager, check_stack
from agent.stack.rules.load import env_file_names, load_file, load_stack
from agent.stack.screen import print_stack
from agent.util.errors import Exit, NoAnswerError


def run_check(
    config: Config, names: Sequence[str], *, name: str | None, offline: bool, as_json: bool
) -> Exit:
    """Checks the stack files in `names` and prints the findings. `name` is the stack's name."""
    try:
        files = [load_file(source, os.environ) for source in read_stack_files(names)]
        stack = load_stack(files, read_env_files(env_file_names(files), names[0]), os.environ)
    except UnreadableError as error:
        if as_json:
            print(json.dumps(unreadable_document(names, error), indent=2))
        raise
    swarm = NoManager("--offline was given.") if offline else _swarm(config)
    document = stack_document(check_stack(stack, swarm, config, name))
    if as_json:
        print(json.dumps(document, indent=2))
    else:
        print_stack(document)
    return Exit.OK if document["verdict"] == "ok" else Exit.FAILED


def _swarm(config: Config) -> Swarm | NoManager:
    try:
        return read_swarm(config.docker)
    except NoAnswerError as error:
        return NoManager(error.cause)
