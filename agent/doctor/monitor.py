"""Runs `doctor` in the daemon, to notice when another tool rewrites a file, and what that broke."""

from collections.abc import Callable, Iterable, Sequence

from agent.doctor.document import fault_document
from agent.doctor.rules.examine import examine
from agent.gpus import no_gpu
from agent.model.diagnosis import Fault
from agent.model.events import Event
from agent.model.snapshot import Snapshot
from agent.observe.scan import Scan
from agent.part import NodeState, Part
from agent.util.log import log


class SetupMonitor(Part):
    """Logs each fault of the set-up as it comes and goes, and each rewrite of a file."""

    name = "set-up monitor"

    def __init__(self, show: Callable[[Iterable[str]], None]) -> None:
        """Takes `show`, which is called with the codes of the open faults."""
        self._show = show
        self._faults: dict[str, Fault] = {}
        self._files: dict[str, object] = {}
        self._situation: object = None

    def update(self, state: NodeState, _events: Sequence[Event]) -> None:
        """Reviews the set-up and shows its faults, unless the config awaits a reload."""
        if not state.scan.awaits_reload:  # the old config would find fault with a `sync` by the new
            self._review(state.scan)
            self._show(self._faults)

    def _review(self, scan: Scan) -> None:
        snapshot, config = scan.snapshot, scan.config
        if no_gpu.has_none(snapshot):  # then it needs no toolkit, and no runtime
            self._faults, self._situation = {}, None
            return
        self._notice_rewrites(snapshot, scan.daemon_json)
        situation = (
            *(snapshot.dockerd, snapshot.toolkit, snapshot.engine),
            *(snapshot.gpus, snapshot.gpus_complete, config),
        )
        if situation == self._situation:
            return
        self._situation, diagnosis = situation, examine(snapshot, config)
        found = {fault.code: fault for fault in diagnosis.beyond_findings}
        for code in found.keys() - self._faults.keys():
            log.warning("setup_fault_opened", **fault_document(found[code], diagnosis))
        if diagnosis.is_partial:  # a fault that cannot be seen has not ended
            found = self._faults | found
        for code in self._faults.keys() - found.keys():
            log.info("setup_fault_resolved", code=code)
        self._faults = found

    def _notice_rewrites(self, snapshot: Snapshot, daemon_json: bytes | None) -> None:
        files: dict[str, object] = {}
        if snapshot.dockerd is not None:
            files[snapshot.dockerd.file] = snapshot.dockerd.unparsable or daemon_json
        if snapshot.toolkit is not None:
            files[snapshot.toolkit.config_file] = snapshot.toolkit
        for file, content in files.items():
            if self._files.get(file, content) != content:
                log.info("setup_changed", file=file)
        self._files = files
