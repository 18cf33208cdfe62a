"""The job queue, used as a member of the docker group would."""

import json

from rig.agent import CONFIG, Agent
from rig.cluster import form_cluster
from rig.driver import make_gpus
from rig.stock import MEMBER, as_member, install, make_stock, wait_until_heard
from rig.wait import wait_for

OUT = "/run/out"
ENDED = ("done", "failed", "cancelled", "timed-out")
# Runs until the test lets it end, and notes each start with its GPUs.
HOLD = (
    'echo "$JOB" /dev/nvidia[0-9]* >>/out/runs; echo begun; trap "echo stopping; exit 7" TERM; '
    'until [ -e "/out/$JOB.end" ]; do sleep 0.1; done'
)


def protected_swarm(boot, managers, workers=(), gate=True):
    """Nodes with so many GPUs each, on which nothing was run but `install`."""
    gpus = iter(make_gpus(sum(managers) + sum(workers)))
    nodes = [boot([next(gpus) for _ in range(n)]) for n in (*managers, *workers)]
    for node in nodes:
        if gate:
            make_stock(node)
        else:  # and so NVIDIA's runtime is set up by hand, as `boot` leaves it
            node.set_toolkit("1.19.0")
            node.advertise()
            node.write(CONFIG, "gate: {enabled: false}")
        install(node)
        node.run("install", "-d", "-m777", OUT)
    cluster = form_cluster(nodes[: len(managers)], nodes[len(managers) :])
    wait_until_heard(cluster.manager, *nodes)
    return Queue(cluster)


class Queue:
    def __init__(self, cluster):
        self.cluster, self.manager, self.nodes = cluster, cluster.manager, cluster.nodes

    def gpu(self, *words, check=True):
        __tracebackhide__ = True
        return as_member(self.manager, *words, check=check)

    def popen(self, *words, **options):
        self.gpu("--help")  # makes the user
        return self.manager.popen(
            "runuser", f"--user={MEMBER}", "--", "docker", "gpu", *words, **options
        )

    def flags(self, name, *more, script=HOLD, image="cuda"):
        own = (f"--name={name}", f"--env=JOB={name}", f"--volume={OUT}:/out")
        return ("run", *own, *more, image, "sh", "-c", script)

    def submit(self, name, *more, **options):
        done = self.gpu(*self.flags(name, "--detach", *more, **options))
        assert done.stdout == f"{name}\n"

    def end(self, *names):
        for node in self.nodes:
            for name in names:
                node.write(f"{OUT}/{name}.end", "")

    def jobs(self):
        listed = self.gpu("jobs", "--all", "--json", check=False).stdout or '{"jobs": []}'
        return {job["name"]: job for job in json.loads(listed)["jobs"]}

    def line(self):
        return [name for name, job in self.jobs().items() if job["state"] == "queued"]

    def wait_for(self, name, *states, timeout=60):
        """Returns the job once it is in one of these states. It fails at once at another ending."""
        __tracebackhide__ = True

        def find():
            job = self.jobs().get(name)
            return job if job and job["state"] in (*states, *ENDED) else None

        try:
            job = wait_for(find, f"{name} to be {states}", timeout)
            assert job["state"] in states, job
        except AssertionError as error:
            tasks = self.manager.run("docker", "service", "ps", "--no-trunc", name, check=False)
            log = [e for e in Agent(self.manager).journal() if e["level"] != "info"]
            raise AssertionError(f"{error}\n{self.jobs().get(name)}\n{tasks.stdout}{log}") from None
        return job

    def runs(self):
        """Each start so far, as (job, node, the minors of its GPUs)."""
        found = []
        for node in self.nodes:
            file = node.path(f"{OUT}/runs")
            for name, *devices in map(
                str.split, file.read_text().splitlines() if file.exists() else ()
            ):
                found.append(
                    (name, node, sorted(int(d.removeprefix("/dev/nvidia")) for d in devices))
                )
        return found
