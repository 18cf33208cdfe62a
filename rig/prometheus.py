"""Prometheus, Alertmanager and webhook receivers: the host's programs, on a node's network."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
import yaml

from rig import receiver
from rig.process import CommandError, run_on_host
from rig.product import REPOSITORY
from rig.wait import wait_for

MONITORING = REPOSITORY / "monitoring"


def require(program, package):
    """Returns the program. Without it the test skips; in CI, where a skip would pass, it fails."""
    if not shutil.which(program):
        unmet = pytest.fail if os.environ.get("CI") else pytest.skip
        unmet(f"{program} is missing: run `sudo apt-get install {package}`")
    return program


def fetch(node, url):
    return run_on_host(*_on_network_of(node), "busybox", "wget", "-Y", "off", "-qO-", url)


class Prometheus:
    url = "http://127.0.0.1:9090"

    def __init__(self, node):
        self._node = node

    def get(self, path, **parameters):
        answer = fetch(self._node, f"{self.url}/api/v1/{path}?{urlencode(parameters)}")
        return json.loads(answer)["data"]

    def query(self, expression):
        """The labels of each series in the answer."""
        return [series["metric"] for series in self.get("query", query=expression)["result"]]


class Alertmanager:
    url = "http://127.0.0.1:9093"

    def __init__(self, node):
        self._node = node

    def firing(self):
        return json.loads(fetch(self._node, f"{self.url}/api/v2/alerts"))


class Webhook:
    def __init__(self, port, process, file):
        self.url = f"http://127.0.0.1:{port}"
        self.process = process
        self._file = file

    def bodies(self):
        lines = self._file.read_text().split("\n")[:-1]  # The last may be half written.
        return [body for _path, body in map(json.loads, lines)]

    def findings(self, event):
        """The key of the finding in each such event, repeats included."""
        events = [each for body in self.bodies() for each in body["events"]]
        return sorted(each["key"] for each in events if each["event"] == event)


@contextmanager
def run_prometheus(manager, directory):
    """With the shipped config, changed only to be quick and to read this node's files."""
    config = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
    config["global"] |= {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    (job,) = config["scrape_configs"]
    (discovery,) = job["file_sd_configs"]
    (pattern,) = discovery["files"]
    discovery |= {"files": [str(manager.path(pattern))], "refresh_interval": "500ms"}
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(MONITORING / "alerts.yml", directory)
    argv = [
        require("prometheus", "prometheus"),
        f"--config.file={directory}/prometheus.yml",
        f"--storage.tsdb.path={directory}/prometheus",
        f"--web.listen-address={Prometheus.url.removeprefix('http://')}",
    ]
    with _running(manager, argv) as process:
        _wait_until_ready(manager, process, Prometheus.url)
        yield Prometheus(manager)


@contextmanager
def run_alertmanager(node, directory):
    config = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}
    (directory / "alertmanager.yml").write_text(yaml.safe_dump(config))
    argv = [
        require("prometheus-alertmanager", "prometheus-alertmanager"),
        f"--config.file={directory}/alertmanager.yml",
        f"--storage.path={directory}/alertmanager",
        f"--web.listen-address={Alertmanager.url.removeprefix('http://')}",
        "--cluster.listen-address=",
    ]
    with _running(node, argv) as process:
        _wait_until_ready(node, process, Alertmanager.url)
        yield Alertmanager(node)


@contextmanager
def run_webhook(node, directory, port):
    file = directory / f"webhook-{port}.jsonl"
    argv = [sys.executable, receiver.__file__, str(port), str(file)]
    with _running(node, argv, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"listening\n"
        yield Webhook(port, process, file)


@contextmanager
def _running(node, argv, **options):
    # It is outside the node's PID namespace, so it needs a tether of its own.
    tethered = ["setpriv", "--pdeathsig=KILL", *_on_network_of(node), *argv]
    with subprocess.Popen(tethered, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def _wait_until_ready(node, process, url):
    def is_ready():
        assert process.poll() is None, f"the server for {url} has exited; see its stderr"
        try:
            return fetch(node, f"{url}/-/ready")
        except CommandError:
            return False

    wait_for(is_ready, f"{url} to be ready")


def _on_network_of(node):
    return ["nsenter", f"--target={node.init_pid}", "--net"]
