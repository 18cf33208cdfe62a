"""What may leave the node in a snapshot."""

from dataclasses import replace

from agent.config import Config
from agent.model import Container, Snapshot
from agent.rules.answers import gpu_variables
from agent.rules.exempt import matching_labels
from agent.rules.respond import OPT_OUT_LABEL


def redacted(snapshot: Snapshot, config: Config) -> Snapshot:
    """Labels and variables can hold secrets, so only those that the rules read are kept."""
    patterns = [rule.label for rule in config.verify.exempt if rule.label]
    patterns.append(f"{OPT_OUT_LABEL}=*")

    def bare(container: Container) -> Container:
        labels = {
            key: value if "=" in pattern else ""
            for pattern in sorted(patterns, key=lambda pattern: "=" in pattern)
            for key, value in matching_labels(container, pattern).items()
        }
        return replace(container, labels=labels, resources=gpu_variables(container, snapshot.kind))

    if snapshot.containers is None or snapshot.engine is None:
        return snapshot
    engine = replace(snapshot.engine, labels=())
    return replace(snapshot, containers=tuple(map(bare, snapshot.containers)), engine=engine)
