"""The daemon's own `doctor`: it notices when another tool rewrites a file, and what that broke."""

from agent.config.schema import Config
from agent.doctor.document import fault_document
from agent.doctor.rules.examine import examine
from agent.gpus import no_gpu
from agent.model.diagnosis import Diagnosis, Fault
from agent.model.snapshot import Snapshot
from agent.observe.setup_watch import SetupWatch
from agent.util import log as report
from agent.util.log import log


class SetupMonitor:
    def __init__(self) -> None:
        self.faults: dict[str, Fault] = {}
        self._files: dict[str, object] = {}
        self._situation: object = None

    def review(self, snapshot: Snapshot, setup: SetupWatch, config: Config) -> None:
        if no_gpu.has_none(snapshot):  # then it needs no toolkit, and no runtime
            self.faults, self._situation = {}, None
            return
        self._notice_rewrites(setup)
        situation = (
            *(snapshot.dockerd, snapshot.toolkit, snapshot.engine),
            *(snapshot.gpus, snapshot.gpus_complete, config),
        )
        if situation == self._situation:
            return
        self._situation, diagnosis = situation, examine(snapshot, config)
        found = {fault.code: fault for fault in diagnosis.beyond_findings}
        for code in found.keys() - self.faults.keys():
            setup_fault_opened(found[code], diagnosis)
        if diagnosis.is_partial:  # a fault that cannot be seen has not ended
            found = self.faults | found
        for code in self.faults.keys() - found.keys():
            report.log.info("setup_fault_resolved", code=code)
        self.faults = found

    def _notice_rewrites(self, setup: SetupWatch) -> None:
        files: dict[str, object] = {}
        if setup.dockerd is not None:
            files[setup.dockerd.file] = setup.file.raw if setup.file else setup.dockerd.unparsable
        if setup.toolkit is not None:
            files[setup.toolkit.config_file] = setup.toolkit
        for file, content in files.items():
            if self._files.get(file, content) != content:
                report.log.info("setup_changed", file=file)
        self._files = files


def setup_fault_opened(fault: Fault, diagnosis: Diagnosis) -> None:
    log.warning("setup_fault_opened", **fault_document(fault, diagnosis))
