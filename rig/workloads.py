"""The top layer of a node: services and containers, and the truth about their GPUs.

Nothing here uses the agent's code or its methods, so tests can hold the agent against it.
"""

import json
import re
from abc import abstractmethod

from rig.engine import KIND, Engine
from rig.wait import wait_for

QUICK_TASKS = ("--restart-delay=100ms", "--stop-grace-period=2s")
GPU_NODES = "/dev/nvidia[0-9]* /dev/nvidia-caps/* /dev/dxg"
OPEN_EACH_GPU = f'for node in {GPU_NODES}; do echo "$node $( (: <"$node") 2>&1)"; done'
# With no driver behind it, a node that the cgroup permits gives ENXIO or ENODEV; else EPERM.
PERMITTED = re.compile(r"^(/dev/\S+) (?:.*No such device.*)?$", re.MULTILINE)


class Workloads(Engine):
    def create_service(
        self, name, replicas=1, gpus=1, kind=KIND, image="cuda", env=None, args=(), wait=True
    ):
        """`gpus=None` reserves nothing; Swarm takes 0 to mean every free GPU."""
        flags = [f"--name={name}", f"--replicas={replicas}", *QUICK_TASKS]
        if gpus is not None:
            flags.append(f"--generic-resource={kind}={gpus}")
        flags += [f"--env={variable}={value}" for variable, value in (env or {}).items()]
        self.docker("service", "create", "--detach", "--no-resolve-image", *flags, *args, image)
        if wait:
            self.wait_for_service(name, replicas)

    def wait_for_service(self, name, replicas=1):
        """Wait until this manager knows of that many running tasks, on whichever nodes."""

        def all_running():
            states = self.docker("service", "ps", "--format={{.CurrentState}}", name)
            return states.count("Running") >= replicas

        try:
            wait_for(all_running, f"{replicas} running tasks of {name}")
        except AssertionError as error:
            tasks = self.docker("service", "ps", "--no-trunc", name)
            raise AssertionError(f"{error}\n{tasks}") from None

    def tasks(self, service):
        """The full ids of a service's running containers on this node, in order of task name."""
        of_service = f"--filter=label=com.docker.swarm.service.name={service}"
        lines = self.docker("ps", "--no-trunc", of_service, "--format={{.Names}} {{.ID}}")
        return [line.split()[1] for line in sorted(lines.splitlines())]

    def run_container(self, *docker_run_args, image="cuda"):
        return self.docker("run", "--detach", *docker_run_args, image)

    def inspect(self, container):
        return json.loads(self.docker("container", "inspect", container))[0]

    def assigned(self, container):
        """The list of values that Swarm gave a container, whatever the resource's kind."""
        env = dict(entry.split("=", 1) for entry in self.inspect(container)["Config"]["Env"] or [])
        values = [value for name, value in env.items() if name.startswith("DOCKER_RESOURCE_")]
        return [each for value in values for each in value.split(",") if each]

    def reachable(self, container):
        """The set of UUIDs whose device nodes a process in the container may open."""
        attempts = self.run("docker", "exec", container, "sh", "-c", OPEN_EACH_GPU).stdout
        permitted = set(PERMITTED.findall(attempts))
        return {uuid for uuid, nodes in self.driver.devices().items() if permitted >= set(nodes)}

    def compute(self, container, gpu=None, kind="compute", pid=None):
        """Use a GPU, by index or UUID, or as CUDA does the first in reach. Returns its UUID."""
        if gpu is None:
            reachable = self.reachable(container)
            assert reachable, f"container {container} can reach no GPU"
            gpu = next(uuid for uuid in self.driver.devices() if uuid in reachable)
        uuid = gpu if isinstance(gpu, str) else self.driver.gpus[gpu].uuid
        pid = pid or self.inspect(container)["State"]["Pid"]
        for index, each in enumerate(self.driver.gpus):
            instance = next((i for i in each.instances if i.uuid == uuid), None)
            if instance or each.uuid == uuid:
                self.driver.add_process(index, pid, kind, instance=instance)
        return uuid

    @abstractmethod
    def revoke(self, container):
        """Have the container's cgroup deny every GPU, while the nodes stay in its /dev."""
