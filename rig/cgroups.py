"""Control groups on the host, in every hierarchy that it mounts."""

from contextlib import suppress
from pathlib import Path

from rig.wait import wait_for


def cgroups_of(pid):
    """The directory of each cgroup that a process is in, by the mount point of its hierarchy."""
    mounts = _hierarchies()
    cgroups = {}
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for mount, root, options in mounts:
            if options.issuperset(controllers.split(",")):
                cgroups[mount] = mount / Path(path).relative_to(root)
    return cgroups


def create_cgroup(directory):
    directory.mkdir()
    # A new v1 cpuset takes no process until it has CPUs and memory.
    if (directory / "cgroup.clone_children").exists() and (directory / "cpuset.cpus").exists():
        for name in ("cpuset.cpus", "cpuset.mems"):
            (directory / name).write_text((directory.parent / name).read_text())


def remove_cgroup(directory):
    """Remove a cgroup and all below it, once the processes that were killed in it have left."""

    def removed():
        with suppress(OSError):
            for each in sorted(directory.glob("**/"), reverse=True):
                each.rmdir()
        return not directory.exists()

    wait_for(removed, f"{directory} to empty")


def inside(cgroups):
    """The start of a command line that runs the rest in these cgroups."""
    script = 'while [ "$1" != -- ]; do echo 0 > "$1/cgroup.procs" || exit; shift; done; shift'
    return ["sh", "-c", f'{script}; exec "$@"', "sh", *map(str, cgroups), "--"]


def _hierarchies():
    """The mount point, root and controllers of each. /proc names cgroup v2 by an empty string."""
    hierarchies = []
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        _, _, _, root, mount, *_, kind, _source, options = line.split(" ")
        if kind in ("cgroup", "cgroup2") and mount.startswith("/sys/fs/cgroup"):
            controllers = set(options.split(",")) if kind == "cgroup" else {""}
            hierarchies.append((Path(mount), root, controllers))
    return hierarchies
