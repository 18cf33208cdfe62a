"""The job queue on one node: `run` beside `docker run`, the line, and how jobs end."""

import json
import subprocess
from contextlib import closing

import pytest

from agent.config.schema import Config
from agent.jobs import submit
from agent.jobs.records import Request
from agent.util.errors import AgentError
from rig import api
from rig.agent import CONFIG, UNIT, Agent
from rig.prometheus import fetch
from rig.queue import protected_swarm
from rig.stock import MEMBER
from rig.wait import wait_for


def interrupt(node, name, signal="INT"):
    """Signals `docker gpu run` and its plugin, as a terminal does."""
    node.run("pkill", f"-{signal}", f"--uid={MEMBER}", "--full", f"gpu run --name={name} ")


@pytest.mark.main
def test_run_is_like_docker_run(boot):
    queue = protected_swarm(boot, [2])
    node = queue.manager
    node.write(
        "/run/vars", "\ufeff# a comment\r\n  FROM_FILE={{.Task.ID}} x\r\nSECRET=hunter2hunter2\r\n"
    )
    script = (
        "echo $FROM_FILE $PET_NPROC_PER_NODE $(id -u) $PWD /dev/nvidia[0-9]*; echo oops >&2; "
        "df -m /dev/shm | tail -1 | awk '{print ($2 > 1000)}'; printf 'no newline'; exit 42"
    )
    flags = ("--gpus=2", "--env-file=/run/vars", "-u", "1234", "-w", "/bin")
    done = queue.gpu("run", *flags, "cuda", "sh", "-c", script, check=False)
    assert done.stdout == "{{.Task.ID}} x 2 1234 /bin /dev/nvidia0 /dev/nvidia1\n1\nno newline"
    assert (done.returncode, done.stderr.splitlines()[-1]) == (42, "oops")

    ((name, job),) = queue.jobs().items()
    assert (job["owner"], job["state"], job["exit_code"]) == (MEMBER, "failed", 42)
    assert job["submitted"] < job["started"] <= job["ended"]
    assert queue.gpu("logs", name).stdout == done.stdout
    assert queue.gpu("wait", name, check=False).returncode == 42
    assert "oops" in node.run("docker", "service", "logs", name).stderr

    small = queue.gpu("run", "--shm-size=100m", "cuda", "df", "-m", "/dev/shm")
    assert small.stdout.split()[-5] == "100"
    for flags, words in [
        (["--gpus=3", "cuda"], "no node has more than 2"),
        (["--nodes=2", "cuda"], "the swarm has 1"),
        (["--model=*A100*", "cuda"], "No node has 1 GPU named like"),
        ([f"--name={name}", "cuda"], "already"),
        (["--network=nope", "cuda"], "nope"),
        (["localhost:0/nope"], "could not be pulled"),
        (["cuda", "nope"], "executable file not found"),
        (["-v", "/nope:/x", "cuda"], "bind source path does not exist"),
    ]:
        refused = queue.gpu("run", *flags, check=False)
        assert (refused.returncode, words in refused.stderr) == (125, True), refused.stderr

    views = [["ls"], ["jobs", "--all"], ["why", name], ["usage"], ["history"]]
    seen = [queue.gpu(*view, "--json", check=False).stdout for view in views]
    assert "hunter2" not in str([seen, Agent(node).journal()])
    assert f"{name}, of {MEMBER}, has ended: failed" in seen[-1]
    print(queue.gpu("jobs", "--all").stdout)


def test_the_line_is_fair_and_fills_gaps(boot):
    queue = protected_swarm(boot, [4])
    node = queue.manager
    queue.submit("long", "--gpus=2", "--time=1h", "--owner=ann")
    queue.wait_for("long", "running")
    queue.submit("large", "--gpus=4", "--owner=bob")
    queue.submit("ann2", "--owner=ann")
    queue.submit("ann3", "--owner=ann", "--time=2h")
    queue.submit("cat1", "--owner=cat")
    queue.submit("short", "--owner=ann", "--time=10m")
    queue.wait_for("short", "running")
    assert queue.line() == ["large", "cat1", "ann2", "ann3"]
    print(
        queue.gpu("jobs").stdout,
        queue.gpu("ls").stdout,
        queue.gpu("why", "cat1", check=False).stdout,
    )

    why = json.loads(queue.gpu("why", "cat1", "--json", check=False).stdout)
    assert (why["reason"], "kept for large" in why["message"]) == ("queued", True)
    cluster = json.loads(queue.gpu("ls", "--json").stdout)
    owners = {h["owner"] for gpu in cluster["nodes"][0]["gpus"] for h in gpu["holders"]}
    assert (owners, len(cluster["jobs"]), cluster["pending"]) == ({"ann"}, 6, [])
    assert 'jobs{owner="ann",state="queued"} 2' in fetch(node, "http://127.0.0.1:29835/metrics")

    queue.end("short", "long")
    queue.wait_for("large", "running")
    assert queue.line() == ["ann2", "cat1", "ann3"]
    queue.end("large", "cat1", "ann2", "ann3")
    assert queue.gpu("wait", "large", "cat1", "ann2", "ann3").returncode == 0
    assert [name for name, *_ in queue.runs()][:3] == ["long", "short", "large"]
    assert len(queue.runs()) == 6
    usage = json.loads(queue.gpu("usage", "--by=owner", "--json").stdout)
    assert {"ann", "bob"} <= {row["name"] for row in usage["rows"]}


@pytest.mark.main
def test_how_jobs_end_and_what_is_kept(boot):
    queue = protected_swarm(boot, [3])
    node = queue.manager
    queue.submit("late", "--time=2s")
    queue.submit("stubborn", script="echo begun; exec sleep 600")
    attached = queue.popen(*queue.flags("attached"), stdout=subprocess.PIPE)
    queue.wait_for("attached", "running")
    queue.submit("waits", "--gpus=3")
    assert queue.gpu("cancel", "waits").stdout == "Cancelled waits.\n"
    interrupt(node, "attached")
    assert attached.communicate(timeout=30)[0].split() in (
        ["begun", "stopping"],
        [b"begun", b"stopping"],
    )
    assert queue.gpu("cancel", "stubborn", "late").stdout.endswith("Cancelled stubborn.\n")

    dropped = queue.popen(*queue.flags("dropped"), stdout=subprocess.DEVNULL)
    queue.wait_for("dropped", "running")
    interrupt(node, "dropped", "HUP")
    dropped.wait(timeout=30)
    queue.end("dropped")
    queue.wait_for("dropped", "done")
    assert {name: (job["state"], job["exit_code"]) for name, job in queue.jobs().items()} == {
        "late": ("timed-out", 7),
        "stubborn": ("cancelled", 137),
        "attached": ("cancelled", 7),
        "waits": ("cancelled", None),
        "dropped": ("done", 0),
    }
    assert queue.gpu("logs", "late").stdout == "begun\nstopping\n"
    assert queue.gpu("wait", "dropped", "waits", "late", check=False).returncode == 130
    assert json.loads(queue.gpu("ls", "--json").stdout)["pending"] == []

    # Nothing that anyone does to its service runs a job again, or gets another service removed.
    node.docker("service", "update", "--detach", "--force", "dropped")
    wait_for(
        lambda: "no longer wants" in node.docker("service", "ps", "--no-trunc", "dropped"), "it"
    )
    label = node.docker(
        "service", "inspect", "-f", '{{index .Spec.Labels "swarm-gpu-agent.job"}}', "late"
    )
    node.create_service("copy", gpus=None, args=[f"--label=swarm-gpu-agent.job={label}"])
    queue.submit("edited", "--gpus=3", "--model=*H100*", script="sleep 600")
    queue.wait_for("edited", "running")
    queue.submit("damaged")
    queue.submit("next")
    node.docker("service", "update", "--detach", "--label-add=swarm-gpu-agent.job={", "damaged")
    assert "is damaged" in queue.wait_for("damaged", "failed")["reason"]
    queue.gpu("cancel", "edited")
    queue.wait_for("next", "running")
    node.write(CONFIG, "jobs: {keep: 2s}")
    node.run("systemctl", "reload", UNIT)
    wait_for(lambda: sorted(queue.jobs()) == ["copy", "damaged", "next"], "the old jobs to go")
    assert sorted(name for name, *_ in queue.runs()) == ["attached", "dropped", "late", "next"]


def test_without_the_leaders_agent_run_says_so_and_loses_nothing(boot):
    queue = protected_swarm(boot, [1])
    queue.manager.run("systemctl", "stop", UNIT)
    both = [queue.popen("run", "-d", "cuda", "true", stderr=subprocess.PIPE) for _ in range(2)]
    assert all("No agent answers on the leader" in str(each.communicate()[1]) for each in both)
    names = queue.line()
    assert len(names) == 2
    queue.manager.run("systemctl", "start", UNIT)
    queue.gpu("wait", *names)


def test_nothing_done_to_its_service_runs_a_job_again(boot):
    queue = protected_swarm(boot, [3])
    node = queue.manager
    for name in ("scaled", "undone", "overdue"):
        queue.submit(name, *["--time=5s"] * (name == "overdue"))
    queue.wait_for("overdue", "running")
    node.run("systemctl", "stop", UNIT)  # so that no leader sees the old tasks go

    key = node.docker("service", "inspect", "--format={{.ID}}", "scaled")
    assert "No job is named" in queue.gpu("cancel", key[:3], check=False).stderr
    assert "the queue's job" in queue.gpu("place", "scaled", "--apply", check=False).stderr
    node.docker("service", "scale", "--detach", "scaled=2")
    node.docker("service", "rollback", "--detach", "undone")
    wait_for(lambda: not node.docker("service", "ps", "--quiet", "undone"), "its task to go")
    node.run("systemctl", "start", UNIT)
    assert "rolled back" in queue.wait_for("undone", "failed")["reason"]
    queue.end("scaled")
    queue.wait_for("scaled", "done")

    def refusals():
        return node.docker("service", "ps", "--no-trunc", key).count("no longer wants")

    wait_for(refusals, "the second task to be refused")
    assert queue.wait_for("overdue", "timed-out")["exit_code"] == 7

    damage = "--label-add=swarm-gpu-agent.job={"
    node.docker("service", "update", "--detach", "--force", damage, key)
    wait_for(lambda: refusals() == 3, "both new tasks to be refused")
    assert sorted(name for name, *_ in queue.runs()) == ["overdue", "scaled", "undone"]


def test_output_and_images_on_a_node_without_the_gate(boot):
    queue = protected_swarm(boot, [2], gate=False)
    node = queue.manager
    changes = ('ENTRYPOINT ["sh", "-c"]', "STOPSIGNAL USR1", "HEALTHCHECK --interval=1s CMD false")
    node.docker("commit", *(f"--change={c}" for c in changes), node.docker("create", "cuda"), "odd")
    script = 'trap "echo stopped; exit 0" USR1; sleep 600 & wait'
    queue.gpu("run", "--detach", "--name=odd", "--time=5s", "odd", script)

    script = "seq 50000; head -c 99999 /dev/zero | tr '\\0' x; seq 3 >&2"
    done = queue.gpu(*queue.flags("loud", script=script))
    assert done.stdout == "".join(f"{n + 1}\n" for n in range(50000)) + "x" * 99999
    assert done.stderr.endswith("1\n2\n3\n")
    piped = node.run("bash", "-o", "pipefail", "-c", "docker gpu logs loud | head -1")
    assert (piped.stdout, "Broken" in piped.stderr) == ("1\n", False)
    full = node.run("sh", "-c", "docker gpu run cuda echo hi >/dev/full", check=False)
    assert (full.returncode, "No space left" in full.stderr) == (125, True)

    assert queue.gpu("wait", "odd", check=False).returncode == 124
    assert queue.gpu("logs", "odd").stdout == "stopped\n"
    queue.submit("whole", "--gpus=2")
    queue.end("whole")
    queue.gpu("wait", "whole")
    assert queue.runs() == [("whole", node, [0, 1])]
    node.docker("container", "prune", "--force")
    assert "Docker has no output of loud" in queue.gpu("logs", "loud").stderr


def test_who_owns_a_job_why_it_waits_and_when_none_is_taken(boot, monkeypatch):
    queue = protected_swarm(boot, [1])
    node = queue.manager
    node.run("docker", "gpu", *queue.flags("first", "--detach"), env={"SUDO_USER": "bob"})
    assert queue.wait_for("first", "running")["owner"] == "bob"
    with node.path("/run/said").open("w") as said:
        queue.popen(*queue.flags("second"), stderr=said)
    words = "second is queued, in position 1. It is next, and waits for 1 GPU"
    wait_for(lambda: words in node.read("/run/said"), "run to say why it waits")

    monkeypatch.setattr(submit, "MAX_QUEUED", 1)  # it would take minutes to fill the real line
    with closing(api.connect(node)) as docker, pytest.raises(AgentError, match="line is full: 1 "):
        submit.check(docker, Config(), Request("ann"))
    node.docker("swarm", "update", "--task-history-limit=1")
    refused = queue.gpu("run", "cuda", check=False)
    assert (refused.returncode, "--task-history-limit 2" in refused.stderr) == (125, True)
