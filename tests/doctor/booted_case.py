"""Turns a booted node into a field case. The snap and NixOS are imitated by their files."""

from rig.driver import FakeGpu, as_jetson, under_wsl
from rig.toolkit import CONFIG, HOME, RUNTIME, VERSIONS
from tests.doctor.cases import read_case
from tests.doctor.obedient import NIXOS_SOURCES

DROP_IN = "/etc/systemd/system/docker.service.d/site.conf"
SNAP_UNIT = "snap.docker.dockerd.service"
SNAP_DATA = "/var/snap/docker/current"
USUAL_PATHS = {"daemon.json": "/etc/docker/daemon.json", "config.toml": f"/{CONFIG}"}
# In the case's place, as the kernel may lack the modules for a network.
NO_NETWORK = "--bridge=none --ip-forward=false --ip-masq=false"
GENERATE = "nvidia-ctk cdi generate --device-name-strategy"

SNAP_COMMAND = f"""#!/bin/sh
case $3 in
nvidia-support.cdi.device-name-strategy=*)
    {GENERATE}="${{3#*=}}" --output={SNAP_DATA}/etc/cdi/nvidia.yaml ;;
nvidia-support.runtime.config-override=*)
    echo "${{3#*=}}" >{SNAP_DATA}/etc/{RUNTIME}/config.toml ;;
*) exit 1 ;;
esac
"""
NIXOS_REBUILD = f"""#!/bin/sh -e
cd {NIXOS_SOURCES}
cp config.toml /run/store/bbbb-config.toml
{GENERATE}="$(cat strategy)" --output=/run/cdi/nvidia-container-toolkit.yaml
cmp -s daemon.json /run/store/aaaa-daemon.json && exit
cp daemon.json /run/store/aaaa-daemon.json
systemctl restart docker
"""
UNDO = f"""
mountpoint -q /nix/store && umount /nix/store
rm -rf /etc/docker/* /{CONFIG}* /etc/cdi /run/cdi /run/store /var/snap /snap {NIXOS_SOURCES}
rm -rf /dev/dxg /var/lib/swarm-gpu-agent
[ ! -e /etc/systemd/system/{SNAP_UNIT} ] || {{
    systemctl stop {SNAP_UNIT}
    rm /etc/systemd/system/{SNAP_UNIT} /etc/systemd/system/docker.service
    mv /run/{RUNTIME} /usr/bin/
}}
"""


def become(node, name):
    """Returns its case.json, with dockerd started if it will start."""
    case, files = read_case(name)
    paths = USUAL_PATHS | case.get("paths", {})
    node.run("sh", "-c", UNDO)
    node.set_gpus(_gpus(name, case))
    _set_version(node, case["toolkit_version"])
    for file in paths.keys() & files.keys():
        node.write(paths[file], files[file])
    start = f"/usr/sbin/dockerd {_flags(case, files)}"
    node.write(DROP_IN, f"[Service]\nRestart=no\nExecStart=\nExecStart={start}\n")
    unit = "docker.service"
    if name == "snap-docker":
        unit = _as_snap(node, start)
    elif name == "nixos-store-files":
        _as_nixos(node)
    elif name == "healthy-runtime-in-flag-and-file":
        _program(node, "/etc/docker-runtimes.d/nvidia", f'#!/bin/sh\nexec {RUNTIME} "$@"\n')
    restart = f"systemctl daemon-reload; systemctl reset-failed; systemctl restart {unit}"
    node.run("sh", "-c", restart, check=False)
    return case


def _gpus(name, case):
    gpus = [FakeGpu(gpu["uuid"], gpu["minor"], gpu["name"]) for gpu in case["gpus"]]
    if name == "off-the-bus-at-boot":
        return gpus[:1]
    if name == "jetson-default-runtime":
        return [as_jetson(gpu) for gpu in gpus]
    return [under_wsl(gpu) for gpu in gpus] if case["platform"] == "wsl" else gpus


def _set_version(node, version):
    """The stand-in reports the case's version, and behaves as the nearest that it knows."""
    numbers = [int(part) for part in version.split(".")]
    nearest = next((v for v in VERSIONS if [*map(int, v.split("."))] >= numbers), VERSIONS[-1])
    node.write(f"/{HOME}/version", f"{nearest}\n")
    node.write(f"/{HOME}/reported-version", f"{version}\n")


def _flags(case, files):
    flags, settings = files.get("dockerd-args", "").strip(), files.get("daemon.json", "")
    if "fd://" not in flags + settings:
        flags += " -H fd://"
    if "cgroupdriver" not in flags + settings:
        flags += f" --exec-opt native.cgroupdriver={case['cgroup_driver']}"
    if "firewall-backend" not in settings:
        flags += " --iptables=false"
    return f"{NO_NETWORK} {flags}"


def _program(node, path, text):
    node.write(path, text)
    node.run("chmod", "+x", path)


def _as_snap(node, start):
    _program(node, "/usr/local/bin/snap", SNAP_COMMAND)
    start = start.replace("-H fd://", "--containerd=")
    wrapper = f"#!/bin/sh\nexport XDG_CONFIG_HOME={SNAP_DATA}/etc\nexec {start}\n"
    _program(node, "/snap/docker/current/bin/dockerd-wrapper", wrapper)
    unit = "[Service]\nType=notify\nExecStart=/snap/docker/current/bin/dockerd-wrapper\n"
    node.write(f"/etc/systemd/system/{SNAP_UNIT}", unit)
    script = f"""
    systemctl stop docker.socket docker.service containerd.service
    ln -s /dev/null /etc/systemd/system/docker.service
    install -D /usr/bin/{RUNTIME} /snap/docker/current/usr/bin/{RUNTIME}
    mv /usr/bin/{RUNTIME} /run/
    """
    node.run("sh", "-ec", script)
    return SNAP_UNIT


def _as_nixos(node):
    _program(node, "/usr/local/bin/nixos-rebuild", NIXOS_REBUILD)
    node.write(f"{NIXOS_SOURCES}/strategy", "index")
    script = f"""
    install -D /usr/bin/{RUNTIME} /nix/store/cccc-nvidia-container-toolkit-tools/bin/{RUNTIME}
    cp /nix/store/aaaa-daemon.json {NIXOS_SOURCES}/daemon.json
    cp /nix/store/bbbb-config.toml {NIXOS_SOURCES}/config.toml
    ln -s /nix/store/bbbb-config.toml /{CONFIG}
    mv /nix/store /run/store
    mkdir /nix/store
    mount --bind -o ro /run/store /nix/store
    """
    node.run("sh", "-ec", script)
