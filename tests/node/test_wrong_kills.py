"""Tasks that drift, and that `respond.action: restart` must leave alive all the same."""

from rig.agent import swarm_with_agent
from rig.wait import wait_for
from tests.node.test_gate import gate_on

RESTART = {"action": "restart", "grace": "300ms", "plain_containers": True}
# It saves its work for as long as the test lets it.
SLOW_TO_STOP = (
    "trap 'touch /saving; until [ -e /saved ]; do sleep 0.1; done; exit 0' TERM; "
    "trap : USR1; while :; do sleep 1 & wait; done"
)
FORGET_EVENTS = """
import socket
for number in range(300):
    with socket.socket(socket.AF_UNIX) as api:
        api.connect("/run/docker.sock")
        api.sendall(b"POST /images/plain/tag?repo=a%d HTTP/1.0\\r\\n\\r\\n" % number)
        assert b" 201 " in api.recv(100)
"""


def is_saving(node, container):
    return node.run("docker", "exec", container, "ls", "/saving", check=False).returncode == 0


def test_a_job_that_is_shutting_down_is_left_to_finish(boot):
    node = boot(toolkit="1.19.0")
    agent = swarm_with_agent(node)
    create = ("service", "create", "--detach", "--no-resolve-image", "--name=train")
    flags = ("--generic-resource=NVIDIA-GPU=1", "--stop-grace-period=10m")
    node.docker(*create, *flags, "cuda", "sh", "-c", SLOW_TO_STOP)
    node.wait_for_service("train")
    (task,) = node.tasks("train")
    promise = f"--env=DOCKER_RESOURCE_NVIDIA-GPU={node.driver.gpus[1].uuid}"
    plain = node.docker("run", "--detach", promise, "cuda", "sh", "-c", SLOW_TO_STOP)
    node.compute(task)
    for container in (task, plain):
        node.revoke(container)

    # One stop began before the agent did, and so long ago that Docker has forgotten its event.
    stop = node.popen("docker", "stop", "-t", "600", plain)
    wait_for(lambda: is_saving(node, plain), "the stop to begin")
    node.run("python3", "-c", FORGET_EVENTS)
    agent.start(respond=RESTART)
    agent.wait_for("restart_withheld", container=plain, rule="not-running")

    agent.wait_for("restart_withheld", container=task, rule="computing")
    node.docker("service", "update", "--detach", "--no-resolve-image", "--force", "train")
    wait_for(lambda: is_saving(node, task), "Swarm to stop the task")
    node.driver.clear_processes(node.inspect(task)["State"]["Pid"])
    agent.wait_for("restart_withheld", container=task, rule="not-running")

    for container in (task, plain):
        node.run("docker", "exec", container, "touch", "/saved", check=False)
        assert node.docker("wait", container) == "0"
    stop.wait()
    assert (agent.logged("task_replaced"), node.inspect(plain)["State"]["Running"]) == ([], False)


def test_a_restart_waits_out_the_stop_timeout_and_a_mere_signal_is_no_stop(boot):
    node = boot(toolkit="1.19.0")
    agent = swarm_with_agent(node)
    promise = f"--env=DOCKER_RESOURCE_NVIDIA-GPU={node.driver.gpus[0].uuid}"
    # Longer than the 10 s that docker-py would put in the place of the container's own timeout.
    job = (
        "trap 'sleep 11; touch /saved; exit 0' TERM; trap : USR1; while :; do sleep 1 & wait; done"
    )
    plain = node.docker("run", "--detach", "--stop-timeout=600", promise, "cuda", "sh", "-c", job)
    node.revoke(plain)
    node.docker("kill", "--signal=USR1", plain)
    agent.start(respond=RESTART | {"replacement_timeout": "5s"})
    agent.wait_for("task_replaced", container=plain, timeout=60)
    node.docker("exec", plain, "ls", "/saved")


def test_a_task_whose_replacement_would_get_no_gpu_is_kept(node):
    agent = swarm_with_agent(node)
    node.write("/run/kmsg", "")
    gate_on(agent, respond=RESTART, paths={"kernel_log": "/run/kmsg"})
    for service in ("sick", "other"):
        node.create_service(service)
    (task,) = node.tasks("sick")
    node.write("/run/kmsg", "4,1,1,-;NVRM: Xid (PCI:0000:18:00): 79, pid=1\n")
    node.revoke(task)
    agent.start()
    held = agent.wait_for("restart_withheld", container=task)
    assert held["rule"] == "no-gpu-for-replacement"
    assert "GPU 0 is faulty; GPU 1 is held by" in held["reason"]

    node.docker("service", "rm", "other")
    agent.wait_for("replacement_judged", outcome="healthy")
    assert node.reachable(node.tasks("sick")[0]) == {node.driver.gpus[1].uuid}
