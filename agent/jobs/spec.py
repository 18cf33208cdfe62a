"""Creates a job's service, and edits it to match its record.

A service's spec has the job's command and environment, which go no further than this file.
"""

import json
from typing import Any

import docker

from agent.allocation.formats import JOB_GPUS_LABEL
from agent.cluster import service_spec
from agent.jobs import label
from agent.jobs.records import STOP_GRACE, Job, Launch, Mount, Program, Record, Request

Json = dict[str, Any]

# No node has this id, so a task that Swarm makes in place of an old one never runs.
_NOWHERE = "node.id==none"
_SHM, _HOST = "/dev/shm", "host"


def create(api: docker.APIClient, name: str, request: Request, program: Program) -> str:
    """Creates a job's service with no replicas, and returns its id.

    docker-py sends this user's login for the image's registry, which Swarm keeps for the nodes.
    """
    environment = {"PET_NNODES": str(request.nodes), "PET_NPROC_PER_NODE": str(request.gpus)}
    mounts = [_mount(each) for each in program.mounts]
    if all(each.target.rstrip("/") != _SHM for each in program.mounts):
        options = {"SizeBytes": program.shm_size, "Mode": 0o1777}
        mounts.append({"Type": "tmpfs", "Target": _SHM, "TmpfsOptions": options})
    # NCCL is fastest, and finds InfiniBand, on the node's own network.
    network = program.network or (_HOST if request.nodes > 1 else "")
    task = {
        "ContainerSpec": {
            "Image": _with_tag(program.image),
            "Args": list(program.command),
            "Env": [
                f"{key}={_literal(v)}" for key, v in (environment | program.environment).items()
            ],
            "Mounts": mounts,
            "Dir": program.workdir,
            "User": program.user,
            "StopGracePeriod": STOP_GRACE * 10**9,
            # Swarm would kill a job that fails its image's check, which `docker run` does not.
            "Healthcheck": {"Test": ["NONE"]},
        },
        "RestartPolicy": {"Condition": "none"},
        "Placement": {"Constraints": [_NOWHERE]},
        "Networks": [{"Target": network}] if network else [],
    }
    created = api.create_service(  # type: ignore[no-untyped-call]
        task,
        name,
        labels=_labels({"owner": request.owner}, Record(request), name),
        mode={"Replicated": {"Replicas": 0}},
        update_config={"Parallelism": 0, "FailureAction": "continue"},  # all parts stop at once
        endpoint_spec={"Mode": "dnsrr"},  # so that waiting jobs use up no network's addresses
    )
    return str(created["ID"])


def write(
    api: docker.APIClient,
    job: Job,
    record: Record,
    launch: Launch | None = None,
    owner_label: str = "",
) -> bool:
    """Stores a job's next record, and has Swarm act on it, in one update.

    Returns False, and changes nothing, if the job's label has changed since it was read.
    """
    try:
        service = service_spec.inspect(api, job.service.id)
    except service_spec.ServiceGoneError:
        return False
    spec = service["Spec"]
    if (spec.get("Labels") or {}).get(label.JOB) != job.service.labels[label.JOB]:
        return False
    spec["Labels"] = _labels(spec["Labels"], record, job.name)
    is_gated = record.attempt is not None and record.attempt.is_gated
    if launch is not None:
        _pin(spec, launch, owner_label)
        if job.request.nodes > 1:
            container = spec["TaskTemplate"]["ContainerSpec"]
            _introduce_parts(container, launch, is_on_host=_is_on_host(api, spec))
    elif record.phase == "queued":
        _park(spec)
        spec["Mode"] = {"Replicated": {"Replicas": 0}}
    elif record.phase == "stopping" or (record.phase == "withdrawing" and not is_gated):
        _park(spec)
    try:
        service_spec.update(api, job.service.id, service["Version"]["Index"], spec)
    except service_spec.OutOfSequenceError:
        return False
    return True


def _labels(old: dict[str, str], record: Record, name: str) -> dict[str, str]:
    labels = {key: value for key, value in old.items() if key != label.OPEN}
    labels[label.JOB] = label.dump(record, name)
    return labels if record.phase == "ended" else labels | {label.OPEN: ""}


def _park(spec: Json) -> None:
    """Has Swarm stop the tasks, with their grace. Scaling to 0 would also remove their output."""
    spec["TaskTemplate"] |= {
        "Placement": {"Constraints": [_NOWHERE]},
        "Resources": {},
        "ForceUpdate": 0,
    }


def _pin(spec: Json, launch: Launch, owner_label: str) -> None:
    request, attempt, task = launch.job.request, launch.attempt, spec["TaskTemplate"]
    gpus = {"DiscreteResourceSpec": {"Kind": launch.kind, "Value": request.gpus}}
    spec["Mode"] = {"Replicated": {"Replicas": request.nodes}}
    task |= {
        "Placement": {"Constraints": list(launch.constraints), "MaxReplicas": 1},
        "Resources": {"Reservations": {"GenericResources": [gpus]}},
        "RestartPolicy": {"Condition": "none"},
        "ForceUpdate": attempt.number,
    }
    chosen = [uuid for seat in attempt.seats for uuid in seat.gpus]
    choices = {"service": launch.job.service.id, "chosen": chosen, "allowed": launch.allowed}
    container = task["ContainerSpec"]
    container["Labels"] = (container.get("Labels") or {}) | {
        owner_label: request.owner,
        JOB_GPUS_LABEL: json.dumps(choices),
    }


def _introduce_parts(container: Json, launch: Launch, *, is_on_host: bool) -> None:
    """Gives each part its rank, and a host name by which the others, and Gloo, can find it."""
    seats, stem = launch.attempt.seats, f"job-{launch.job.service.id[:12]}"
    cases = (f'{{{{if eq .Node.ID "{s.node_id}"}}}}{n}{{{{end}}}}' for n, s in enumerate(seats))
    rank = "".join(cases)
    ours = {
        "PET_NODE_RANK": rank,
        "PET_MASTER_ADDR": launch.addresses[0] if is_on_host else f"{stem}-0",
        "PET_MASTER_PORT": str(launch.attempt.port),
    }
    theirs = [entry for entry in container.get("Env") or () if entry.partition("=")[0] not in ours]
    container["Env"] = [*theirs, *(f"{name}={value}" for name, value in ours.items())]
    container["Hostname"] = f"{stem}-{rank}"
    if is_on_host:  # on an overlay, Docker's DNS knows the names
        container["Hosts"] = [f"{each} {stem}-{n}" for n, each in enumerate(launch.addresses)]


def _is_on_host(api: docker.APIClient, spec: Json) -> bool:
    networks = spec["TaskTemplate"].get("Networks") or ()
    return any(
        api.inspect_network(each["Target"], scope="swarm")["Name"] == _HOST for each in networks
    )


def _with_tag(image: str) -> str:
    """Adds `latest` as Docker's CLI does at any update, which would then replace the task."""
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"


def _mount(mount: Mount) -> Json:
    return {
        "Type": "bind" if mount.source.startswith("/") else "volume",
        "Source": _literal(mount.source),
        "Target": _literal(mount.target),
        "ReadOnly": mount.is_read_only,
    }


def _literal(text: str) -> str:
    """Escapes text in which Swarm would otherwise fill in a template."""
    return text.replace("{{", '{{"{{"}}')
