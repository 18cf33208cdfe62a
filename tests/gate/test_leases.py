"""Leases that come back: the real gate, beside records such as dockerd keeps."""

import json
import shutil

import pytest

from agent.allocation import formats
from agent.gate import leases
from rig.scenes import A, B
from tests.formats.test_stored import V1
from tests.gate.test_runtime import Runtime, visible

GIB = 2**30
CARDS = [
    formats.Card(A, 0, memory_bytes=80 * GIB, lease="yes"),
    formats.Card(B, 1, memory_bytes=24 * GIB, lease="yes"),
]
NAMED = "GPU_LEASE_NAME=x"


class Leasing(Runtime):
    def record(self, name, policy="always", stopped=False, **state):
        folder = self.folder / "containers" / name
        folder.mkdir(parents=True, exist_ok=True)
        state = {"Running": False, "Restarting": False, "Error": "", "StartedAt": "2026"} | state
        record = {"Name": f"/{name}", "State": state, "HasBeenManuallyStopped": stopped}
        (folder / "config.v2.json").write_text(json.dumps(record))
        (folder / "hostconfig.json").write_text(json.dumps({"RestartPolicy": {"Name": policy}}))

    def lease(self, name, *env):
        """Its GPU, or the refusal."""
        mounts = [{"source": f"{self.folder}/containers/{name}/hosts"}]
        result = self.create("GPU_LEASE=1", *env, name=name, mounts=mounts)
        if isinstance(result, str):
            self.end(name)
            return result
        return visible(result)

    def end(self, *names):
        for name in names:
            shutil.rmtree(self.folder / "moby" / name)


@pytest.fixture
def node(tmp_path):
    node = Leasing(tmp_path)
    node.publish(CARDS)
    return node


def test_the_smallest_adequate_card_and_then_the_same_one(node):
    assert [node.lease("first"), node.lease("second")] == [B, A]
    node.end("first", "second")
    assert node.lease("second") == A
    node.end("second")
    node.publish([CARDS[0]._replace(faulty=True), CARDS[1]])
    assert node.lease("second") == B


@pytest.mark.parametrize(
    ("record", "is_kept"),
    [
        ({"Restarting": True, "policy": "on-failure"}, True),
        ({"Running": True}, True),
        ({"policy": "unless-stopped"}, True),
        ({"stopped": True, "Running": True}, False),
        ({"Error": "refused"}, False),
        ({"policy": "on-failure"}, False),
        ({"policy": "no", "Running": True}, False),
        (None, False),
    ],
    ids=["crashed", "power cut", "reboot", "stopped", "given up", "done", "no policy", "removed"],
)
def test_a_gpu_is_kept_only_for_a_container_that_docker_restarts(node, record, is_kept):
    node.publish(CARDS[1:])
    node.lease("job")
    node.end("job")
    if record is not None:
        node.record("job", **record)
    if is_kept:
        assert "held by job (job, which Docker is restarting)" in node.lease("other")
        assert node.lease("job") == B
    else:
        assert node.lease("other") == B


def test_a_named_lease_comes_back_together_even_if_its_card_is_gone(node):
    for name in ("one", "two"):
        node.record(name)
    assert [node.lease("one", NAMED), node.lease("two", NAMED)] == [B, B]
    node.end("one", "two")
    node.publish(CARDS[:1])
    assert [node.lease("two", NAMED), node.lease("one", NAMED)] == [A, A]


def test_a_damaged_record_of_leases_refuses_nobody(node):
    (node.folder / formats.LEASES_FILE).write_text('{"version": 1, "leases": [1]}')
    assert node.lease("job") == B


def test_a_first_start_does_not_wait_for_the_driver_and_no_wait_is_endless(node):
    node.inventory.unlink()
    node.record("typed", StartedAt="0001-01-01T00:00:00Z")
    assert "needs the GPU inventory" in node.lease("typed")
    tries = []
    leases.wait_until(lambda: tries.append(1), seconds=0.01)
    assert tries


def test_the_stored_leases_open_whole():
    claim = formats.Claim("lease", (B,), name="serving", by_topology=True)
    assert leases.recall(str(V1)) == {"c0ffee": claim}
