"""What users type for `run`, and what they may do to a job's label."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from agent.cluster.records import Swarm
from agent.jobs import label, program
from agent.jobs.records import Mount, Record, Request
from agent.jobs.rules.jobs import job_of
from tests.jobs.queues import service_of

SOUND = service_of("train", Record(Request("ann", 2)))
TEXT = SOUND.labels[label.JOB]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({label.JOB: ""}, "is damaged"),
        ({label.JOB: "[" * 100_000}, "is damaged"),
        ({label.JOB: "[]"}, "is damaged"),
        ({label.JOB: TEXT[:-5]}, "is damaged"),
        ({label.JOB: TEXT.replace('"gpus":2', '"gpus":1')}, "was edited"),
        ({label.JOB: label.dump(Record(Request("ann", 2)), "other")}, "copied"),
        ({label.JOB: TEXT.replace('"version":1', '"version":2')}, "format"),
        ({label.OPEN: None}, "by hand"),
    ],
)
def test_a_label_that_we_did_not_write_fails_its_job(change, words):
    labels = {key: value for key, value in (SOUND.labels | change).items() if value is not None}
    job = job_of(replace(SOUND, labels=labels), Swarm())
    assert (job.is_ours, job.record.ending.state) == (False, "failed")
    assert words in job.record.ending.reason


def test_a_label_may_be_laid_out_anew():
    assert label.load(json.dumps(json.loads(TEXT), indent=2), "train").request == Request("ann", 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_env_file_as_editors_save_it(tmp_path, encoding, end):
    lines = ["# note", "", '  A="é" # stays', "B=1=2", "OWN", "UNSET", "C=old"]
    (tmp_path / "env").write_bytes(end.join(lines).encode(encoding))
    variables = program.environment([tmp_path / "env"], ["C=new", "D="], {"OWN": "mine"})
    assert variables == {"A": '"é" # stays', "B": "1=2", "OWN": "mine", "C": "new", "D": ""}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"A=1\nexport KEY=hunter2", "line 2, has a bad name"),
        (b"KEY =hunter2", "line 1, has a bad name"),
        (b"KEY=hunter2\xe9\xe9", "is not UTF-8"),
        (b"KEY=hunter2\n" * 50_000, "larger than 512 KiB"),
    ],
    ids=range(4),
)
def test_a_bad_env_file_is_named_without_its_values(tmp_path, content, words):
    (tmp_path / "env").write_bytes(content)
    with pytest.raises(ValueError, match=words) as error:
        program.environment([tmp_path / "env"], [], {})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "mount"),
    [
        ("/data:/in", Mount("/data", "/in")),
        ("models:/in:ro", Mount("models", "/in", is_read_only=True)),
        ("/scratch", Mount("", "/scratch")),
        ("./here:/in:rw", Mount(str(Path.cwd() / "here"), "/in")),
    ],
)
def test_volumes(text, mount):
    assert program.mount(text) == mount


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--gpus=0"], "--gpus"),
        (["--gpus=all"], "--gpus"),
        (["--time=8"], "needs a unit"),
        (["--time=6M"], "minutes or months"),
        (["--name=a b"], "a name has"),
        (["--owner=\x1b[2J"], "printable"),
        (["-v", "data/x:/in"], "no volume's name"),
        (["-v", "/data:in"], "must be like"),
        (["--shm-size=lots"], "such as 8g"),
        (["--env-file=/no/such"], "Cannot read /no/such"),
        (["--nodes=2", "--network=bridge"], "reach each other"),
    ],
)
def test_bad_options_are_refused_before_docker_is_asked(agent, flags, words):
    result = agent("cluster", "run", *flags, "image")
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(("text", "size"), [("8g", 2**33), ("1.5GB", 3 * 2**29), ("4096", 4096)])
def test_sizes_are_binary_as_dockers_are(text, size):
    assert program.shm_size(text) == size


def test_our_own_failure_does_not_pass_for_the_jobs(agent):
    assert agent("cluster", "run", "image", "--gpus=9").returncode == 125
    assert agent("cluster", "wait", "job").returncode == 125
