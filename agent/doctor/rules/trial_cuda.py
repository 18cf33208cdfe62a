"""Judges how CUDA started in the trial's container, and finds the cause if it did not."""

from agent.doctor.records import CudaTrial, NotTried, UvmMajors
from agent.gpus import cuda
from agent.model.diagnosis import Fault, Remedy
from agent.model.health import CudaOutcome
from agent.model.places import FileLocation
from agent.model.snapshot import Snapshot
from agent.setup import cdi, toolkit
from agent.verify.causes import DRIVER_MISMATCH

# Out of memory, a compute mode that admits no more, and MPS: others' jobs can cause these.
_NO_VERDICT = (2, 46, *range(805, 810))
_STUB, _OTHER_VERSION, _COMPATIBILITY = 34, 803, 804
_MAKE_NODES = "`nvidia-modprobe -u -c=0`"
_RENEW_SPECS = (
    "Run `nvidia-ctk cdi generate --output=FILE` for each of NVIDIA's specs in /etc/cdi and "
    "/var/run/cdi."
)
_CURES = {
    "uvm-missing": (
        f"Run {_MAKE_NODES}, and have it run at each boot before dockerd. If the host has "
        "/dev/nvidia-uvm, check that the toolkit's `supported-driver-capabilities` has `compute`."
    ),
    "uvm-stale": (
        f"Remove /dev/nvidia-uvm and /dev/nvidia-uvm-tools, and run {_MAKE_NODES}. {_RENEW_SPECS}"
    ),
    cdi.STALE: _RENEW_SPECS,  # where the toolkit's config does not tell which file
    "libcuda-missing": (
        "Run `ldconfig`, and check that `nvidia-container-cli list` names libcuda, and that the "
        "toolkit's `supported-driver-capabilities` has `compute`."
    ),
    "wrong-libcuda": (
        "Find the libcuda that is not the driver's with `ldconfig -p | grep libcuda`, such as a "
        "stub or one from cuda-compat. Remove it, and run `ldconfig`."
    ),
    DRIVER_MISMATCH.code: DRIVER_MISMATCH.fix,
    "fabric-not-ready": (
        "Start nvidia-fabricmanager, which must have exactly the driver's version. If it runs, see "
        "`journalctl -u nvidia-fabricmanager`."
    ),
    "cuda-failed": (
        "See `dmesg` for the driver's errors. Drain the node, and run `rmmod nvidia_uvm && "
        "modprobe nvidia_uvm`. If that does not help, reboot."
    ),
    "": (
        "See the toolkit's log (`debug` in its config.toml), and the kernel's for a denial by "
        "AppArmor or SELinux."
    ),
}


def is_failure(outcome: CudaOutcome) -> bool:
    """Tells whether CUDA failed to start, for a reason that a busy GPU does not explain."""
    return outcome.step not in ("ok", "crash") and outcome.code not in _NO_VERDICT


def why_unknown(tried: CudaTrial | NotTried) -> str:
    """Returns why the trial does not show whether CUDA starts, or "" if it does show that."""
    if isinstance(tried, NotTried):
        return tried.why
    if tried.inside.step == "library":
        if tried.has_libcuda:
            return "The container has a libcuda, which the trial's small image could not load."
        if tried.on_host is None or tried.on_host.step == "crash":
            return "The container has no libcuda, and the host's test gave no answer."
        if tried.on_host.step == "library":
            return "Neither it nor the host has libcuda.so.1, which tasks need for CUDA."
    if tried.inside.step != "ok" and not is_failure(tried.inside):
        return f"{cuda.describe(tried.inside)}, which other jobs can cause."
    return ""


def failure(who: str, tried: CudaTrial, snapshot: Snapshot) -> Fault:
    """Returns the fault, with its cause and cure, for a container in which CUDA did not start."""
    sentences = [f"{who} reached its GPU, but {cuda.describe(tried.inside)}."]
    if tried.on_host and tried.on_host.step == "ok":
        sentences.append("CUDA starts on the host.")
    elif tried.on_host and _fails_on_host(tried):
        sentences.append(f"On the host, too, {cuda.describe(tried.on_host)}.")
    if tried.stuck_pid:
        sentences.append(f"That test, process {tried.stuck_pid}, is stuck in the driver.")

    installed = toolkit.in_force(snapshot)
    has_uvm = not snapshot.wsl and not (installed and installed.mode == "csv")  # csv is for Tegra
    cause, evidence = _cause(tried, has_uvm)
    places: tuple[FileLocation, ...] = ()
    remedies = [Remedy("check-evidence", _CURES[cause])]
    if installed and installed.cdi and _comes_from_spec(cause, tried):
        places = (FileLocation(installed.cdi.file),)
        regenerate = cdi.regenerate(installed, installed.cdi.file)
        if cause == "uvm-missing" and tried.uvm.on_host is None:  # a spec lists only what it finds
            remedies.append(regenerate)
        else:
            cause, remedies = cdi.STALE, [regenerate]
    sentences += [evidence, f"The cause is {cause}." if cause else ""]
    message = " ".join(filter(None, sentences))
    effect = "Tasks start, but cannot use CUDA."
    return Fault("trial-failed", message, effect, places, tuple(remedies))


def _cause(tried: CudaTrial, has_uvm: bool) -> tuple[str, str]:
    """Returns the cause, which is "" if none is known, and a sentence on what points to it."""
    inside, uvm = tried.inside, tried.uvm
    if inside.step == "library":
        return "libcuda-missing", "The toolkit gave the container no libcuda."
    if inside.code == _OTHER_VERSION and tried.on_host == inside:
        return DRIVER_MISMATCH.code, ""
    if inside.code in (_STUB, _OTHER_VERSION, _COMPATIBILITY):
        return "wrong-libcuda", ""
    if inside.code == cuda.FABRIC_NOT_READY:
        return "fabric-not-ready", ""
    if tried.hung:
        return "cuda-failed", ""
    if has_uvm and uvm.inside is None and not (uvm.on_host and _fails_on_host(tried)):
        whose = "The container has no" if uvm.on_host else "Neither it nor the host had"
        return "uvm-missing", f"{whose} /dev/nvidia-uvm."
    if _fails_on_host(tried):
        return "cuda-failed", ""
    if uvm.inside and _right_major(uvm) not in (None, uvm.inside):
        numbers = f"{uvm.inside}, and the driver's is {_right_major(uvm)}"
        # If the host's own node is right, only a spec can have kept the old number.
        cause = cdi.STALE if uvm.on_host == _right_major(uvm) else "uvm-stale"
        return cause, f"The container's /dev/nvidia-uvm has the major number {numbers}."
    return "", ""


def _comes_from_spec(cause: str, tried: CudaTrial) -> bool:
    """Tells whether the fault is in what a CDI spec lists, given that the toolkit goes by one."""
    if cause == "wrong-libcuda":
        return not _fails_on_host(tried)
    return cause in (cdi.STALE, "uvm-missing", "libcuda-missing")


def _fails_on_host(tried: CudaTrial) -> bool:
    # The host's loader may not know the driver's folder, as where the driver is in a container.
    return bool(tried.on_host and tried.on_host.step != "library" and is_failure(tried.on_host))


def _right_major(uvm: UvmMajors) -> int | None:
    return uvm.in_kernel or uvm.on_host
