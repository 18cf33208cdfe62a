"""Adds the queue's word to what a manager says of the tasks at a node's gate."""

from collections.abc import Mapping
from dataclasses import replace

import docker

from agent.allocation.formats import JOB_GPUS_LABEL, Fate
from agent.cluster import agents, swarm
from agent.cluster.records import Answers, Swarm
from agent.config.schema import Config
from agent.host.docker.membership import membership
from agent.jobs import label
from agent.jobs.records import Job
from agent.jobs.rules import clearance
from agent.jobs.rules.jobs import job_of


def refine(
    fates: Mapping[str, Fate], seen: Swarm, api: docker.APIClient, config: Config
) -> dict[str, Fate]:
    """Returns the fates with those of the jobs' tasks replaced. `seen` has the tasks."""
    refined = dict(fates)
    for asked in seen.tasks:
        service = seen.service(asked.service_id)
        if fates.get(asked.id) != "last-try" or service is None or label.JOB not in service.labels:
            continue
        # Tasks first: the label that they are judged by must not be older than they are.
        its = swarm.read_service_after_tasks(api, service.id)
        job = job_of(its.services[0], its) if its.services else None
        task = next((each for each in its.tasks if each.id == asked.id), None)
        if job is None or task is None or not task.is_wanted:
            refined[asked.id] = "unwanted"
        elif job.is_ours or service.id in service.container_labels.get(JOB_GPUS_LABEL, ""):
            # One that we let go, and whose label was then damaged, has failed and must not start.
            refined[asked.id] = clearance.fate_of(task, job, _ask_its_nodes(job, api, config))
    return refined


def _ask_its_nodes(job: Job, api: docker.APIClient, config: Config) -> Answers:
    if len(job.parts) < 2 or any(part.state != "starting" for part in job.parts):
        return {}
    nodes = replace(swarm.nodes_from(api), manager=membership(api.info()))
    ids = {part.node_id for part in job.parts}
    return agents.ask_agents(nodes, config, [node for node in nodes.nodes if node.id in ids])
