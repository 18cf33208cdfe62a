"""A swarm with a queue, on paper: jobs are let go by the real rules, and end when they are told."""

from dataclasses import replace

from agent.cluster.records import AgentAnswer, AgentGpu, GpuHolder, Service, Swarm, Task
from agent.jobs import label
from agent.jobs.records import Record, Request
from agent.jobs.rules.jobs import jobs_in
from agent.jobs.rules.line import plan_line
from tests.cluster.swarms import GIB, KIND, NOW, named, needs, node, uuid

H100 = "NVIDIA H100"


def service_of(name, record, created_at=0.0):
    labels = {label.JOB: label.dump(record, name)}
    labels |= {} if record.phase == "ended" else {label.OPEN: ""}
    wants = needs(None if record.phase == "queued" else record.request.gpus)
    return Service(name, name, wants, labels=labels, created_at=created_at)


class Paper:
    def __init__(self, **sizes):
        self.nodes = {name: node(name, gpus) for name, gpus in sizes.items()}
        self.now = NOW
        self.records, self.tasks = {}, {}  # by name, oldest first
        self.gpus = {}  # by UUID, the fields that differ from a free H100's
        self.silent, self.ungated = set(), set()

    def submit(self, name, gpus=1, owner="ann", **fields):
        self.records[name] = Record(Request(owner, gpus, **fields))

    def occupy(self, name, on, *numbers):
        """Starts an ordinary service."""
        self.tasks[name] = [self._task(name, on, [uuid(on, n) for n in numbers])]

    def end(self, name):
        self.records.pop(name, None)
        del self.tasks[name]

    def plan(self):
        services = (service_of(*each, age) for age, each in enumerate(self.records.items()))
        tasks = tuple(task for own in self.tasks.values() for task in own)
        swarm = Swarm(tuple(self.nodes.values()), tuple(services), tasks, self.now)
        answers = {name: self._answer(name, tasks) for name in self.nodes.keys() - self.silent}
        return plan_line(swarm, answers, jobs_in(swarm))

    def dispatch(self):
        """Starts whatever may start, and returns each job's GPUs, as in {"a": ["n-0"]}."""
        started = {}
        for launch in self.plan().launches:
            name, attempt = launch.job.name, launch.attempt
            self.records[name] = replace(launch.job.record, phase="placed", attempt=attempt)
            self.tasks[name] = [
                self._task(name, seat.node_id, seat.gpus, slot, attempt.number)
                for slot, seat in enumerate(attempt.seats, 1)
            ]
            started[name] = [gpu[4:] for seat in attempt.seats for gpu in seat.gpus]
        return started

    def line(self):
        return [job.name for job in self.plan().order]

    def _task(self, name, on, gpus, slot=1, attempt=0):
        held = {"needs": needs(len(gpus)), "assigned": {KIND: named(*gpus)}}
        task = Task(f"{name}.{slot}", name, f"{name}.{slot}", slot, on, "running", **held)
        return replace(task, state_since=self.now, force_update=attempt)

    def _answer(self, name, tasks):
        holders = {gpu: task for task in tasks for gpu in task.assigned[KIND].values}
        gpus = []
        for number, value in enumerate(self.nodes[name].resources[KIND].values):
            gpu = AgentGpu(value, str(number), H100, KIND, "free", 80 * GIB)
            if value in holders:
                task = holders[value]
                holder = GpuHolder("", "", task.service_id, held_since=task.state_since)
                gpu = replace(gpu, state="held", holders=(holder,))
            gpus.append(replace(gpu, **self.gpus.get(value, {})))
        return AgentAnswer("ok", gpus=tuple(gpus), status={"gate": name not in self.ungated})
