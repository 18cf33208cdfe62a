"""What the real loop does with an order from the status socket."""

from agent.daemon import status_scan
from agent.daemon.wakeups import Wake
from agent.demo.node import GPUS
from agent.host.state_files import Stores
from agent.model.stored import Pause

NEVER = {"interval": "1h", "resync": "1h"}


def test_nvml_is_read_after_the_question(running):
    running.node.start_task("train.1", GPUS[0].uuid)
    running.start(verify=NEVER)
    before = running.ask()["status"]
    running.node.pids_on = lambda gpu: (4101,) if gpu == GPUS[1] else ()
    after = running.ask()["status"]
    assert [each["containers"][0]["used"] for each in (before, after)] == [
        [gpu.uuid] for gpu in GPUS
    ]


def test_a_paused_daemon_declines_without_asking_nvml(running):
    Stores(running.config().paths).pause.update(lambda _: Pause(since=1))
    asked = []
    running.node.pids_on = lambda gpu: asked.append(gpu) or ()
    running.start(verify=NEVER)
    assert (running.ask(), asked) == ({"declined": "is paused"}, [])


def test_it_declines_until_the_config_on_disk_is_the_one_in_force(running):
    running.start(verify=NEVER)
    running.sections["typo"] = {}
    (finding,) = running.ask()["status"]["findings"]
    assert (finding["code"], "typo: unknown key" in finding["message"]) == ("config-invalid", True)
    del running.sections["typo"]
    running.sections["respond"] = {"action": "dry-run"}
    assert "changed config" in running.ask()["declined"]
    running.daemon.inbox.post(Wake.RELOAD)
    running.wait_for("config_reloaded")
    assert "status" in running.ask()


def test_a_bug_in_the_document_does_not_end_the_loop(running, monkeypatch):
    running.start(verify=NEVER)
    monkeypatch.setattr(status_scan, "describe", lambda *_: 1 / 0)
    assert "declined" in running.ask()
    running.wait_for("part_failed", part="scanner")
    monkeypatch.undo()
    assert "status" in running.ask()
