"""`install` judges a daemon-reload by each running container, and a real reload bears it out."""

from rig.agent import UNIT, Agent

# The legacy hook adds the node, and changes the cgroup's device filters behind systemd's back.
# It swaps them for wider ones; taking them off opens the one GPU in that /dev just the same.
AS_THE_HOOK = """
import ctypes, os, stat, struct, sys
pid, minor, container = sys.argv[1:]
os.mknod(f"/proc/{pid}/root/dev/nvidia{minor}", stat.S_IFCHR | 0o666, os.makedev(195, int(minor)))

DETACH, OPEN, QUERY, DEVICE_FILTER = 9, 13, 16, 6
def bpf(command, layout, *fields):
    number = {"x86_64": 321, "aarch64": 280}[os.uname().machine]
    request = ctypes.create_string_buffer(struct.pack(layout, *fields), 128)
    result = ctypes.CDLL(None).syscall(number, command, request, 128)
    assert result >= 0, command
    return result

cgroup = os.open(f"/sys/fs/cgroup/system.slice/docker-{container}.scope", os.O_RDONLY)
filters = (ctypes.c_uint32 * 8)()
bpf(QUERY, "IIIIQI", cgroup, DEVICE_FILTER, 0, 0, ctypes.addressof(filters), len(filters))
for each in filter(None, filters):
    bpf(DETACH, "III", cgroup, bpf(OPEN, "I", each), DEVICE_FILTER)
"""


def test_only_a_container_whose_spec_lacks_its_gpu_is_at_risk(boot):
    node = boot(toolkit="1.19.0")
    agent, gpu = Agent(node), node.driver.gpus[0]
    agent.run("install", "--json")
    safe = [
        node.run_container("--name=by-cdi"),
        node.run_container("--runtime=runc", "--privileged"),
    ]
    hooked = node.run_container("--name=hooked", "--runtime=runc")
    node.run("python3", "-c", AS_THE_HOOK, node.inspect(hooked)["State"]["Pid"], gpu.minor, hooked)
    assert node.reachable(hooked) == {gpu.uuid}

    node.run("sed", "-i", "s/RestartSec=5/RestartSec=6/", f"/etc/systemd/system/{UNIT}")
    refusal = agent.run("install", check=False)
    assert (refusal.returncode, node.daemon_reloads()) == (1, 0)
    assert "that would take the GPUs from hooked. Nothing" in refusal.stderr

    agent.run("install", "--json", "--allow-daemon-reload")
    assert [len(node.reachable(each)) for each in (hooked, *safe)] == [0, 2, 2]

    node.docker("rm", "--force", hooked)
    node.run("sed", "-i", "s/RestartSec=5/RestartSec=6/", f"/etc/systemd/system/{UNIT}")
    agent.run("install", "--json")
    assert node.daemon_reloads() == 2
