"""Someone at a booted node who knows nothing but the words of doctor's steps, and obeys them."""

import json
import re

import tomlkit

from rig.toolkit import HOME

NIXOS_SOURCES = "/etc/nixos"  # where the test's `nixos-rebuild` finds the files to build
COPY = "/root/copy.toml"
COMMANDS = (
    "systemctl",
    "nvidia-ctk",
    "snap set",
    "nixos-rebuild",
    "chattr",
    "swarm-gpu-agent sync",
)


def follow(node, text):
    """Fails on a step that it cannot make out."""
    text = re.split(r'mode = "legacy" works too|Or set "exec-opts"', text)[0]  # the other ways
    commands = [each for each in re.findall(r"`(.*?)`", text) if each.startswith(COMMANDS)]
    for command in commands:
        if command.startswith("chattr"):  # "first run"
            node.run("sh", "-ec", command)
    edits = [(act, match) for pattern, act in ACTS if (match := re.search(pattern, text))]
    assert edits or commands, f"cannot make out: {text}"
    for act, match in edits:
        act(Operator(node, text), *match.groups())
    for command in commands:
        # docker.service allows three starts a minute, and a test is quicker than a person.
        node.run("systemctl", "reset-failed")
        node.run("sh", "-ec", command.replace("COPY", COPY))


class Operator:
    """The edits that a step can ask for."""

    def __init__(self, node, step):
        self.node, self.step = node, step

    def rewrite(self, file, change):
        """Writes in place, to the file or to wherever the step says that the change belongs."""
        target = file
        if "NixOS builds" in self.step:
            file = target = f"{NIXOS_SOURCES}/{file.rpartition('/')[2].rpartition('-')[2]}"
        elif "edit a copy" in self.step:
            target = COPY
        path = self.node.path(file)
        self.node.write(target, change(path.read_text() if path.exists() else ""))

    def set_json(self, file, path, value):
        def change(text):
            table = settings = json.loads(text or "{}")
            for name in path[:-1]:
                table = table.setdefault(name, {})
            table[path[-1]] = value
            return json.dumps({k: v for k, v in settings.items() if v is not None}, indent=2)

        self.rewrite(file, change)

    def set_key(self, key, value, file):
        self.set_json(file, key.split("."), json.loads(value))

    def remove_key(self, key, file):
        self.set_json(file, [key], None)

    def remove_key_too(self, file, key):
        self.remove_key(key, file)

    def add_runtimes(self, entries, file):
        for name, entry in re.findall(r'"([\w-]+)": (\{.*?\})', entries):
            self.set_json(file, ["runtimes", name], json.loads(entry))

    def list_gpus(self, file, key, words):
        path = self.node.path(file)
        listed = json.loads((path.exists() and path.read_text()) or "{}").get(key, [])
        others = [entry for entry in listed if not re.search(r"=GPU-|GPU=|gpu=", entry)]
        self.set_json(file, [key], re.findall(r"\S+=[\w-]+", words) + others)

    def remove_entries(self, words, file):
        gone = re.findall(r"\S+=[\w-]+", words)
        key = "node-generic-resources"
        self.set_json(
            file, [key], [e for e in json.loads(self.node.read(file))[key] if e not in gone]
        )

    def set_toml(self, key, value, file):
        def change(text):
            line = f"{key} = {value}\n"
            if "at the top" in self.step:
                changed = line + re.sub(rf"(?m)^{key} *=.*\n?", "", text)
            else:
                changed = re.sub(rf"(?m)^{key} *=.*\n?", line, text)
            tomlkit.parse(changed)
            return changed

        self.rewrite(file, change)

    def remove_flag(self, flag, file):
        self.rewrite(file, lambda text: re.sub(rf" --{flag}\b([= ](?!-)\S+)?", "", text))

    def list_flags(self, file, flag, words):
        self.remove_flag(flag, file)
        flags = "".join(f" --{flag} {entry}" for entry in re.findall(r"\S+=[\w-]+", words))
        self.rewrite(file, lambda text: text.rstrip() + flags + "\n")

    def add_comma(self, file, line):
        def change(text):
            lines = text.split("\n")
            lines[int(line) - 2] += ","
            return "\n".join(lines)

        self.rewrite(file, change)

    def name_nixos_devices(self, strategy):
        self.node.write(f"{NIXOS_SOURCES}/strategy", strategy)

    def upgrade_toolkit(self, version):
        for file in ("version", "reported-version"):
            self.node.write(f"/{HOME}/{file}", f"{version}\n")


FILE = r"(/\S*[^\s.,])"
ACTS = [
    (rf"^Set ([\w.-]+) to (\S+) in {FILE}", Operator.set_key),
    (rf'^Remove "([\w-]+)" from {FILE}', Operator.remove_key),
    (rf'^Add (.*) to "runtimes" in {FILE}', Operator.add_runtimes),
    (rf'^In {FILE}, make "([\w-]+)" list (.*?)(?:\. |\.$)', Operator.list_gpus),
    (rf'^In {FILE}, .* Remove "([\w-]+)"\.', Operator.remove_key_too),
    (rf"Then remove (.*) from {FILE}", Operator.remove_entries),
    (rf"^Set ([\w-]+) = (\S+) (?:in|at the top of) {FILE}", Operator.set_toml),
    (rf"^Remove --([\w-]+) in {FILE}", Operator.remove_flag),
    (rf"^In {FILE}, make the --([\w-]+) flags list (.*)", Operator.list_flags),
    (r"^Correct (\S+):(\d+), then run doctor again", Operator.add_comma),
    (r'toolkit.device-name-strategy = "(\w+)"', Operator.name_nixos_devices),
    (r"[Uu]pgrade the toolkit to ([\d.]+\d)", Operator.upgrade_toolkit),
]
