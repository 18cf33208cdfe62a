"""What a snapshot keeps of a container's labels."""

from agent.status.snapshot import redacted
from rig.scenes import config, container, snapshot


def test_only_the_labels_that_the_accounting_reads_are_kept():
    read = {"team[a]": "vision", "swarm-gpu-agent.idle": "ok", "com.docker.stack.namespace": "lab"}
    node = snapshot(container("train.1", labels=read | {"token": "secret"}))
    assert redacted(node, config(usage={"owner_label": "team[a]"})).containers[0].labels == read
