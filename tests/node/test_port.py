"""The metrics port of a real daemon, under its unit, with clients that behave badly."""

import subprocess

from rig.agent import UNIT, swarm_with_agent
from rig.prometheus import fetch
from rig.wait import wait_for

# It holds its idle connections until its input ends.
RUDE_CLIENT = r"""
import resource, socket, struct, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
connect = lambda: socket.create_connection(("127.0.0.1", 29835))
for request in (b"", b"GET /", b"GET / HTTP/1.1\r\n\r\n", b"\xff\0\r\n\r\n", b"GET //[ x\r\n\r\n"):
    for _ in range(20):
        with connect() as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.sendall(request)
idle = [connect() for _ in range(1030)]
print("connected", flush=True)
sys.stdin.read()
"""


def test_idle_reset_and_junk_connections_cost_neither_sight_nor_scrapes(node):
    agent = swarm_with_agent(node)
    agent.configure()
    agent.install_units()
    node.run("systemctl", "start", UNIT)

    def drift_is_served():
        sample = 'findings{code="over-exposed",severity="warning"} 1.0'
        return sample in fetch(node, "http://127.0.0.1:29835/metrics")

    def events():
        return [entry["event"] for entry in agent.journal()]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with node.popen("python3", "-c", RUDE_CLIENT, **pipes) as client:
        assert client.stdout.readline() == "connected\n"
        node.create_service("train")
        wait_for(drift_is_served, "a scrape that shows the new drift")
        node.run("systemctl", "reload", UNIT)
        wait_for(lambda: "config_reloaded" in events(), "the reload")
        assert drift_is_served()
    assert node.show(UNIT, "NRestarts") == "0"
    assert not {"crashed", "metrics_failed"}.intersection(events())
