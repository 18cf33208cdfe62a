"""Takes from a snapshot what must not leave the node."""

import glob
from dataclasses import replace

from agent.config.schema import Config
from agent.model.snapshot import Container, Snapshot
from agent.respond.rules.policy import OPT_OUT_LABEL
from agent.setup.labels import with_our_names
from agent.usage.rules import holders
from agent.verify.exempt import matching_labels


def redacted(snapshot: Snapshot, config: Config) -> Snapshot:
    """Keeps only the labels and variables that the rules read, as the others can hold secrets."""
    patterns = [rule.label for rule in config.verify.exempt if rule.label]
    read = (OPT_OUT_LABEL, holders.OPT_OUT_LABEL, config.usage.owner_label, *holders.STACK_LABELS)
    patterns += [f"{glob.escape(label)}=*" for label in read]

    def bare(container: Container) -> Container:
        labels = {
            key: value if "=" in pattern else ""
            for pattern in sorted(patterns, key=lambda pattern: "=" in pattern)
            for key, value in matching_labels(container, pattern).items()
        }
        return replace(container, labels=labels, resources=snapshot.reservation_of(container))

    if snapshot.containers is None or snapshot.engine is None:
        return snapshot
    labels = with_our_names(snapshot.engine.labels)
    engine = replace(snapshot.engine, labels=labels, membership=None)
    return replace(snapshot, containers=tuple(map(bare, snapshot.containers)), engine=engine)
