"""A node that exists only as files, read by the real readers."""

import functools
import json
from dataclasses import replace
from types import SimpleNamespace

from agent.advertise.executor import Executor
from agent.advertise.steps import StepPrinter
from agent.doctor.repair import plan_repair
from agent.doctor.rules.examine import examine
from agent.host.docker.dockerd import parse_flags
from agent.host.nvidia import toolkit_config
from agent.model.plan import CheckStart
from agent.model.setup import Launch
from agent.model.snapshot import Engine, Gpu, Snapshot
from agent.observe.setup_watch import SetupWatch
from agent.setup import blockers, options
from rig.scenes import VARIABLE, A, B, config
from tests.doctor.cases import read_case

KEY = "node-generic-resources"
RUNTIMES = {"nvidia": {"path": "nvidia-container-runtime"}}
HEALTHY = {
    "default-runtime": "nvidia",
    "runtimes": RUNTIMES,
    KEY: [f"NVIDIA-GPU={A}", f"NVIDIA-GPU={B}"],
}
HEALTHY_TOML = f'swarm-resource = "{VARIABLE}"\n'

_parse_toolkit = functools.lru_cache(toolkit_config.parse)  # for speed


class PaperNode:
    def __init__(
        self,
        folder,
        settings=HEALTHY,
        toml=HEALTHY_TOML,
        flags="",
        version="1.19.0",
        driver="cgroupfs",
        gpus=(A, B),
        toolkit=None,
        **sections,
    ):
        """`settings` may be the file's text. None stands for a missing file, or toolkit.

        `toolkit` holds what its config does not show.
        """
        self.json_file, self.toml_file = folder / "daemon.json", folder / "config.toml"
        text = settings if isinstance(settings, str | None) else json.dumps(settings, indent=2)
        for file, content in ((self.json_file, text), (self.toml_file, toml)):
            if content is not None:
                file.write_bytes(content.encode())
        self.flags = parse_flags(flags.split())
        self.version, self.driver = version, driver
        self.toolkit_fields = toolkit or {}
        self.gpus = tuple(Gpu(uuid, index, index, "H100") for index, uuid in enumerate(gpus))
        (folder / "gate").touch()
        gate = {"path": folder / "gate"} | sections.pop("gate", {})
        self.config = config(paths={"state": folder}, gate=gate, **sections)
        self.engine = None
        self.start()

    @classmethod
    def from_case(cls, folder, name):
        case, files = read_case(name)
        node = cls(
            folder,
            files.get("daemon.json"),
            files.get("config.toml"),
            files.get("dockerd-args", ""),
            case["toolkit_version"],
            case["cgroup_driver"],
            [gpu["uuid"] for gpu in case["gpus"]],
        )
        return node, case["causes"]

    def launch(self):
        return Launch("dockerd", str(self.json_file), self.flags, True, self.engine and 1.0)

    def known_flags(self, launch):
        return frozenset()

    def joined_swarm(self, data_root):
        return True

    def objection(self, launch, text):
        return None

    def start(self):
        """As dockerd does, it stays down if its settings are bad."""
        self.engine = None
        watch = self._watch()
        if watch.config is None or blockers.blockers(
            watch.file.settings, watch.launch, in_swarm=False, known_flags=frozenset()
        ):
            return
        default = options.default_runtime(watch.dockerd).text
        driver = options.cgroup_driver(watch.dockerd) or self.driver
        self.engine = Engine("28", watch.config.resources, default, cgroup_driver=driver)

    def snapshot(self, **fields):
        watch = self._watch()
        seen = {
            "gpus": self.gpus,
            "gpus_complete": True,
            "engine": self.engine,
            "configured": watch.config and watch.config.resources,
            "dockerd": watch.dockerd,
            "toolkit": watch.toolkit,
        }
        return Snapshot("node-1", watch.kind, **seen | fields)

    def examine(self, **fields):
        return examine(self.snapshot(**fields), self.config)

    def codes(self, **fields):
        return sorted(fault.code for fault in self.examine(**fields).faults)

    def fix(self):
        self._carry_out(plan_repair(self.examine().steps, self._watch(), self.engine))

    def edit_by_hand(self, step):
        """A person need not wait, and may leave a file that dockerd would not yet start with."""
        plan = plan_repair([replace(step, wait="", by_hand=False)], self._watch(), self.engine)
        self._carry_out([each for each in plan if not isinstance(each, CheckStart)])

    def _carry_out(self, plan):
        Executor(SimpleNamespace(dockerd=self), self.config, StepPrinter(False)).carry_out(plan)

    def settings(self):
        return json.loads(self.json_file.read_text())

    def _watch(self):
        def read_toolkit(*_):
            raw = toolkit_config.read_config(self.toml_file)
            found = _parse_toolkit(raw, str(self.toml_file), self.version, bool(self.version))
            return replace(found, **self.toolkit_fields)

        watch = SetupWatch(SimpleNamespace(dockerd=self, toolkit=read_toolkit), self.config)
        watch.read(self.config, self.engine)
        watch.dockerd = watch.dockerd and replace(
            watch.dockerd,
            default_cgroup_driver=self.driver,
            missing_programs=tuple(
                p for p in watch.dockerd.missing_programs if not p.startswith("/usr/bin/")
            ),
        )
        return watch
