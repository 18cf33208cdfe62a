"""A job's image comes from a registry that demands a password, by its owner's `docker login`."""

import base64

import pytest

from rig.agent import Agent
from rig.queue import protected_swarm
from rig.registry import PASSWORD, USER, log_in, publish, start_registry
from rig.stock import MEMBER


@pytest.mark.main
def test_a_worker_pulls_with_the_login_of_whoever_queued_the_job(boot):
    queue = protected_swarm(boot, [1], [2])  # so a job of 2 GPUs goes to the worker
    manager, worker = queue.nodes
    registry = start_registry(queue.cluster)
    image = publish(manager, registry, "cuda", "team/trainer")

    refused = queue.gpu(*queue.flags("anonymous", "--gpus=2", image=image), check=False)
    assert (refused.returncode, queue.jobs()["anonymous"]["state"]) == (125, "failed")
    assert f"could not be pulled on {worker.name}" in refused.stderr
    assert all(words in refused.stderr for words in (image, "docker login"))

    queue.submit("first", "--gpus=2")
    queue.wait_for("first", "running")
    manager.run("install", "-d", f"--owner={MEMBER}", f"/home/{MEMBER}")
    log_in(manager, registry, MEMBER)
    queue.submit("private", "--gpus=2", image=image)
    # From here on only Swarm has the login, and the leader's edits of the service must keep it.
    manager.run("runuser", f"--user={MEMBER}", "--", "docker", "logout", registry)
    assert queue.line() == ["private"]
    assert registry not in worker.docker("images")

    queue.end("first", "private")
    assert queue.wait_for("private", "done")["nodes"] == [worker.name]
    assert queue.gpu("logs", "private").stdout == "begun\n"
    assert image in worker.docker("images")

    service = manager.docker("service", "inspect", "private")
    seen = str([service, queue.jobs(), *(Agent(node).journal() for node in queue.nodes)])
    assert PASSWORD not in seen
    assert base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode() not in seen
