"""What `status`, the daemon and its NVML child load, as that decides their time and memory."""

import json
import subprocess
import sys

DAEMON = """
from agent.cli import footprint, main, run
footprint.before_imports()
import agent.daemon.main
"""


def result_of(script, expression):
    """Runs the script in a new interpreter, and returns the value of the expression there."""
    code = f"{script}\nimport json, os, sys\nprint(json.dumps({expression}))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def loaded_by(script):
    """A module that is blocked or deferred has no spec."""
    real = "[n for n, m in list(sys.modules.items()) if getattr(m, '__spec__', None)]"
    return set(result_of(script, real)) - set(result_of("", real))


def test_status_loads_little_before_it_asks_the_daemon_and_no_library_of_a_scan():
    asking = "import agent.cli.main, agent.cli.status"
    assert not loaded_by(asking) & {"rich", "hashlib", "agent.allocation.formats"}
    of_a_scan = {"msgspec", "docker", "yaml", "structlog", "agent.model.setup"}
    drawing = loaded_by(f"{asking}, agent.status.screen")
    assert "rich" in drawing
    assert not drawing & of_a_scan


def test_the_daemon_loads_nothing_that_it_has_no_use_for():
    loaded = loaded_by(DAEMON)
    assert {"docker", "tornado.httpserver"} <= loaded
    unused = {"rich", "curses", "html", "idna", "logging.handlers", "multiprocessing", "tarfile"}
    assert not loaded & unused
    assert not [name for name in loaded if name.startswith(("agent.demo", "agent.stack"))]


def test_tornado_has_no_public_roots_and_the_environment_is_as_it_was(monkeypatch):
    seen = (
        "[sys.modules['tornado.netutil']._client_ssl_defaults.cert_store_stats()['x509'], "
        "os.environ.get('SSL_CERT_FILE')]"
    )
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    assert result_of(DAEMON, seen) == [0, None]
    monkeypatch.setenv("SSL_CERT_FILE", "/etc/own-roots.pem")
    assert result_of(DAEMON, seen) == [0, "/etc/own-roots.pem"]


def test_a_deferred_module_works_however_it_is_imported():
    uses = """
import gzip, logging.handlers, tarfile
from html import escape
from html.entities import html5
from tornado.process import cpu_count
results = [
    gzip.decompress(gzip.compress(b"a")).decode(),
    logging.handlers.MemoryHandler(3).capacity,
    tarfile.TarInfo("b").name,
    escape(html5["lt;"]),
    cpu_count() > 0,
]
"""
    assert result_of(DAEMON + uses, "results") == ["a", 3, "b", "&lt;", True]


def test_the_nvml_child_loads_little():
    loaded = loaded_by("import agent.host.nvml_worker.main")
    assert "pynvml" in loaded
    assert not loaded & {"subprocess", "tempfile", "dataclasses", "pathlib", "agent.model"}
