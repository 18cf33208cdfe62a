"""The installed agent on a test node, driven as an operator would: by command, unit and log."""

import json

from rig.product import COMMAND, REPOSITORY
from rig.wait import wait_for

CONFIG = "/etc/swarm-gpu-agent/config.yaml"
UNIT = "swarm-gpu-agent.service"
QUICK = {"verify": {"interval": "100ms", "resync": "500ms"}}
WATCHER = {"gate": {"enabled": False}, "cluster": {"withhold": False}}


class Agent:
    def __init__(self, node):
        self.node = node
        self.process = None
        self._log = node.path("/run/agent.log")

    def configure(self, **sections):
        """Unless the test says otherwise, sweeps are quick, and the agent lets drift happen."""
        merged = {name: keys | sections.get(name, {}) for name, keys in (QUICK | WATCHER).items()}
        self.node.write(CONFIG, json.dumps(sections | merged))

    def run(self, *arguments, **options):
        __tracebackhide__ = True
        return self.node.run(COMMAND, *arguments, **options)

    def status(self):
        result = self.run("status", "--json", check=False)
        assert result.stdout, result.stderr
        document = json.loads(result.stdout)
        assert result.returncode == {"ok": 0, "drift": 1, "unknown": 3}[document["verdict"]]
        return document

    def codes(self):
        return sorted(finding["code"] for finding in self.status()["findings"])

    def start(self, **sections):
        """Runs the daemon. Its log goes on from that of any earlier run."""
        if sections or not self.node.path(CONFIG).exists():
            self.configure(**sections)
        starts = len(self.logged("ready"))
        with self._log.open("a") as log:
            self.process = self.node.popen(COMMAND, "run", stderr=log)
        self.wait_for("ready", count=starts + 1)

    def signal(self, name):
        self.node.run("kill", f"-{name}", self.node.pid_of(self.process))

    def stop(self):
        self.signal("TERM")
        assert self.process.wait(timeout=10) == 0

    def install_units(self):
        for unit in (REPOSITORY / "systemd").glob("*.service"):
            self.node.write(f"/etc/systemd/system/{unit.name}", unit.read_text())

    def journal(self, *options):
        """What the daemon has logged under its unit. Every line must be JSON."""
        lines = self.node.run("journalctl", f"_SYSTEMD_UNIT={UNIT}", "--output=cat", *options)
        return [json.loads(line) for line in lines.stdout.splitlines()]

    def logged(self, event=None, **keys):
        """Every line must be JSON, and none may tell of a crash."""
        lines = self._log.read_text().split("\n")[:-1] if self._log.exists() else []
        entries = [json.loads(line) for line in lines]
        assert not [entry for entry in entries if entry["event"] in ("crashed", "part_failed")], (
            entries
        )
        wanted = keys | ({"event": event} if event else {})
        return [entry for entry in entries if wanted.items() <= entry.items()]

    def wait_for(self, event, count=1, timeout=30, **keys):
        """Returns the `count`th such entry."""
        __tracebackhide__ = True
        try:
            wait_for(lambda: len(self.logged(event, **keys)) >= count, f"{event} {keys}", timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self._log.read_text()}") from None
        return self.logged(event, **keys)[count - 1]

    def settle(self):
        """Returns once the daemon has looked at the node as it is now.

        It plants a harmless finding and waits for its opening and its end, which is how a test
        can know that something else was *not* logged.
        """
        marker = self.node.run_container("--runtime=runc", "--env=DOCKER_RESOURCE_MARKER=GPU-x")
        self.wait_for("finding_opened", container=marker)
        self.node.docker("rm", "--force", marker)
        self.wait_for("finding_resolved", container=marker)
        return [
            entry
            for entry in self.logged("finding_opened")
            if "assigned 'GPU-x'," not in entry["message"]
        ]


def swarm_with_agent(node):
    """A one-node swarm that advertises every GPU."""
    agent = Agent(node)
    node.advertise()
    node.init_swarm()
    return agent
