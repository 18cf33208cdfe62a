"""Edits a container's spec as each version of NVIDIA's runtime does at `create`, bugs included.

It takes the runtime's own path, then runc's command line; or `generate`, then nvidia-ctk's. It runs
inside a node with the standard library only.
One difference: legacy mode also puts the devices in the spec, where the real one uses a hook.
A `systemctl daemon-reload` therefore takes no GPU away; tests use `revoke` for that.
"""

import glob
import json
import os
import re
import sys

VERSION = "/usr/lib/fake-toolkit/version"
DRIVER = "/etc/fake-nvml"
SCENARIO = f"{DRIVER}/scenario"
HOOK = "nvidia-container-runtime-hook"
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
DXG = "/dev/dxg"
UVM = "/dev/nvidia-uvm"
UVM_MISSING, UVM_WRONG_MAJOR = "container.uvm=1", "container.uvm=2"  # As in a health record.
MAJOR_OF_NOTHING = 124


class CreateError(Exception):
    """The container must not be created."""


class Toolkit:
    """What the installed version does under the current config.toml."""

    def __init__(self, program):
        with open(VERSION) as file:
            version = tuple(int(part) for part in file.read().split("."))
        config = read_config(config_file(version))
        mode = config.get(("nvidia-container-runtime", "mode"), "auto")
        if fixed := re.search(r"\.(legacy|cdi)\b", os.path.basename(program)):
            mode = fixed[1]
        if mode not in ("auto", "legacy", "cdi"):
            raise CreateError(f"the stand-in toolkit has no mode {mode!r}")

        self.specs = read_specs(config) if mode == "cdi" else None
        self.uses_cdi = mode == "cdi" or (mode == "auto" and version >= (1, 18, 0))
        self.none_means_all = self.uses_cdi and version < (1, 18, 2)
        self.repeat_means_none = self.uses_cdi and version >= (1, 18, 2)
        ignores_swarm = self.uses_cdi and version < (1, 19, 0)
        swarm_resource = "" if ignores_swarm else config.get(("", "swarm-resource"), "")
        self.swarm_variables = [name.strip() for name in swarm_resource.split(",") if name]
        unprivileged = ("", "accept-nvidia-visible-devices-envvar-when-unprivileged")
        self.trusts_unprivileged = config.get(unprivileged) != "false"


def config_file(version):
    named = os.environ.get("NVIDIA_CTK_CONFIG_FILE_PATH")
    if named and version >= (1, 18, 0):
        return named
    return f"{os.environ.get('XDG_CONFIG_HOME') or '/etc'}/nvidia-container-runtime/config.toml"


def read_specs(config):
    """The text of all the CDI specs."""
    folders = config.get(("nvidia-container-runtime.modes.cdi", "spec-dirs"))
    text = ""
    for folder in json.loads(folders) if folders else ("/etc/cdi", "/var/run/cdi"):
        for path in glob.glob(f"{folder}/*.yaml"):
            with open(path) as file:
                text += file.read() + "\n"
    return text


def generate_spec(arguments):
    names = ["all"]
    for uuid, index, _ in read_devices():
        for strategy, name in (("index", index), ("uuid", uuid)):
            if f"--device-name-strategy={strategy}" in arguments:
                names.append(name)
    path = flag(arguments, "output")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write("kind: nvidia.com/gpu\ndevices:\n")
        file.writelines(f'- name: "{name}"\n' for name in names)
        if os.path.exists(UVM):
            file.write(f"containerEdits:\n  deviceNodes:\n  - path: {UVM}\n")
            file.write(f"    major: {major_of(UVM)}\n    fileMode: 438\n    permissions: rwm\n")


def read_config(path):
    """The values by (table, key). Python 3.10 has no TOML parser, and one-line values will do."""
    table, values = "", {}
    with open(path) as file:
        for line in file:
            key, equals, value = line.partition("#")[0].strip().partition("=")
            if equals:
                values[table, key.strip()] = value.strip().strip("\"'")
            elif key.startswith("["):
                table = key.strip("[]")
    return values


def read_records():
    with open(SCENARIO, errors="replace") as file:
        return [line.split() for line in file]


def read_devices():
    """The UUID, index and device nodes of each GPU and each MIG instance."""
    records = read_records()
    gpus = [(record[1], int(record[2])) for record in records if record[0] == "gpu"]
    devices = [(uuid, str(at), [f"/dev/nvidia{minor}"]) for at, (uuid, minor) in enumerate(gpus)]
    for _, gpu, slot, uuid, gi, ci, *_ in (record for record in records if record[0] == "instance"):
        minor = gpus[int(gpu)][1]
        of_gi = 3 + 135 * minor + 9 * int(gi)
        caps = [f"/dev/nvidia-caps/nvidia-cap{cap}" for cap in (of_gi, of_gi + 1 + int(ci))]
        devices.append((uuid, f"{gpu}:{slot}", [f"/dev/nvidia{minor}", *caps]))
    return devices


def environment(process):
    entries = process.get("env", [])
    if any("=" not in entry for entry in entries):
        raise CreateError("invalid environment variable")
    return dict(entry.split("=", 1) for entry in entries)  # The last of a repeated name wins.


def requested_devices(process, toolkit):
    """The ids that the container asks for. An empty list leaves it untouched."""
    env = environment(process)
    privileged = "CAP_SYS_ADMIN" in process.get("capabilities", {}).get("bounding", [])
    if not (privileged or toolkit.trusts_unprivileged):
        return []
    if from_swarm := [env[name] for name in toolkit.swarm_variables if name in env]:
        value = ",".join(from_swarm)
    elif VISIBLE_DEVICES in env:
        value = env[VISIBLE_DEVICES]
    else:
        is_legacy_image = "CUDA_VERSION" in env and "NVIDIA_REQUIRE_CUDA" not in env
        value = "all" if is_legacy_image else "void"
    ids = [each.strip() for each in value.split(",") if each.strip()]
    return [] if "void" in ids else ids


def granted_nodes(ids, toolkit):
    devices = read_devices()
    names = re.findall(r'name: "?([^"\n]+)', toolkit.specs or "")
    if toolkit.specs is not None and not set(ids).issubset(names):
        raise CreateError(f"unresolvable CDI devices nvidia.com/gpu={ids[0]}")
    if "all" in ids or (ids == ["none"] and toolkit.none_means_all):
        ids = [index for _, index, _ in devices if ":" not in index]  # No MIG instance.
    elif ids == ["none"] or (len(set(ids)) < len(ids) and toolkit.repeat_means_none):
        ids = []
    nodes = {node for each in ids for node in find_nodes(each, devices, toolkit)}
    return [DXG] if os.path.exists(DXG) else ["/dev/nvidiactl", *sorted(nodes)]


def find_nodes(device_id, devices, toolkit):
    for uuid, index, nodes in devices:
        matches_in_any_case = not toolkit.uses_cdi and device_id.lower() == uuid.lower()
        if device_id in (index, uuid) or matches_in_any_case:
            return nodes
    raise CreateError(f"device error: {device_id}: unknown device")


def major_of(path):
    return os.major(os.stat(path).st_rdev)


def wants_compute(process):
    capabilities = environment(process).get("NVIDIA_DRIVER_CAPABILITIES") or "utility,compute"
    return bool({"compute", "all"} & set(capabilities.split(",")))


def uvm_major(nodes, toolkit):
    """The major of the /dev/nvidia-uvm that goes with these nodes, or None if none does."""
    records = read_records()
    paths = [f"/dev/nvidia{record[2]}" for record in records if record[0] == "gpu"]
    of_each_gpu = [record for record in records if record[0] == "health"]
    health = {word for record in of_each_gpu if paths[int(record[1])] in nodes for word in record}
    if UVM_MISSING in health or not os.path.exists(UVM):
        return None
    if UVM_WRONG_MAJOR in health:
        return MAJOR_OF_NOTHING
    if toolkit.specs is None:
        return major_of(UVM)
    entry = re.search(rf"path: {UVM}\n(?: +major: (\d+))?", toolkit.specs)
    return int(entry[1] or major_of(UVM)) if entry else None


def add_cuda(spec, nodes, toolkit):
    """Mounts libcuda at the host's own path for it, where the loader looks by default."""
    mounts = [(path, path) for path in glob.glob("/usr/lib/*-linux-gnu/libcuda.so.1")]
    for source, target in (*mounts, (DRIVER, "/.fake-driver")):
        mount = {"source": os.path.realpath(source), "destination": target}
        spec.setdefault("mounts", []).append({**mount, "type": "bind", "options": ["bind"]})
    if major := uvm_major(nodes, toolkit):
        add_device(spec, UVM, major)


def add_device(spec, path, major):
    device = {"type": "c", "major": major, "minor": os.minor(os.stat(path).st_rdev)}
    linux = spec["linux"]
    nodes = linux.setdefault("devices", [])
    if all(node["path"] != path for node in nodes):  # --privileged and --device bring their own.
        nodes.append({**device, "path": path, "fileMode": 0o666, "uid": 0, "gid": 0})
    rules = linux.setdefault("resources", {}).setdefault("devices", [])
    rules.append({**device, "allow": True, "access": "rwm"})


def edit(spec, toolkit):
    hooks = spec.get("hooks", {})
    if "prestart" in hooks:
        hooks["prestart"] = [hook for hook in hooks["prestart"] if not hook["path"].endswith(HOOK)]
    ids = requested_devices(spec["process"], toolkit)
    if not ids:
        return
    nodes = granted_nodes(ids, toolkit)
    for path in nodes:
        add_device(spec, path, major_of(path))
    if toolkit.uses_cdi or wants_compute(spec["process"]):
        add_cuda(spec, nodes, toolkit)
    if toolkit.uses_cdi:
        spec["process"]["env"].append(f"{VISIBLE_DEVICES}=void")


def flag(arguments, *names):
    """The last value given for a flag, after `=` or as the next argument."""
    found = None
    for argument, following in zip(arguments, [*arguments[1:], None], strict=True):
        name, equals, value = argument.partition("=")
        if name.startswith("-") and name.lstrip("-") in names:
            found = value if equals else following
    return found


def main(program, arguments):
    path = f"{flag(arguments, 'b', 'bundle') or '.'}/config.json"
    with open(path) as file:
        spec = json.load(file)
    try:
        edit(spec, Toolkit(program))
    except CreateError as error:
        # Docker shows its user only what is in this log.
        with open(flag(arguments, "log") or "/dev/stderr", "a") as log:
            print(json.dumps({"level": "error", "msg": str(error)}), file=log)
        sys.exit(1)
    # In place, as the real one writes it: a reader can find the file empty or cut short.
    with open(path, "w") as file:
        json.dump(spec, file)


if __name__ == "__main__":
    if sys.argv[1] == "generate":
        generate_spec(sys.argv[2:])
    else:
        main(sys.argv[1], sys.argv[2:])
