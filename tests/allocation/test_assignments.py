"""Swarm's variable and the lease variables, which any user of the cluster can set."""

from hypothesis import given
from hypothesis import strategies as st

from agent.allocation import assignment
from agent.allocation.request import Lease, Monitor, RefusedError, Reservation, parse_request
from agent.config.schema import Config
from agent.verify.assess import assess
from rig.scenes import UUIDS, VARIABLE, container, snapshot
from tests.texts import made_of, uuids

values = made_of(*UUIDS, UUIDS[0].upper(), UUIDS[1][:12], "GPU-", "gpu-", "MIG-", "::", ",", "2")
environments = st.fixed_dictionaries(
    {},
    optional={
        VARIABLE: values,
        "DOCKER_RESOURCE_OTHER": values,
        "GPU_LEASE": made_of("1", "2", "monitor", max_size=2),
        "GPU_LEASE_NAME": made_of("job", "."),
        "GPU_LEASE_MIN_MEMORY": made_of("40", ".5", "GiB", "g", "MB", max_size=3),
    },
)


def outcome(environment):
    try:
        return parse_request(environment)
    except RefusedError as error:
        return str(error)


@given(environments)
def test_any_environment_is_a_request_or_a_refusal_that_names_the_variable(environment):
    match outcome(environment):
        case str(refusal):
            assert "GPU_LEASE" in refusal
            assert refusal.isprintable()
            assert len(refusal) < 500
        case Lease(size, name, min_memory):
            assert (size >= 1, name.isascii(), min_memory >= 0) == (True, True, True)
        case Reservation(variables, found):
            assert found
            assert len(set(found)) == len(found)
            assert all(any(value in environment[v] for v in variables) for value in found)
        case other:
            assert other is None or isinstance(other, Monitor)


@given(st.integers(1, 999), st.integers(0, 10**6), st.sampled_from(["G", "GiB", " gi"]))
def test_a_lease_is_read_as_written(size, memory, unit):
    environment = {"GPU_LEASE": f" {size}", "GPU_LEASE_MIN_MEMORY": f"{memory}{unit}"}
    assert parse_request(environment) == Lease(size, "", memory * 2**30)


@given(st.lists(uuids, unique=True, min_size=1), st.sampled_from([",", ", ", ",,"]))
def test_a_reservation_keeps_its_order(gpus, comma):
    assert parse_request({VARIABLE: comma.join(gpus)}) == Reservation((VARIABLE,), tuple(gpus))


@given(values)
def test_a_value_expands_only_to_a_gpu_that_it_is_the_start_of(value):
    found = assignment.expand(value, UUIDS)
    assert found is None or found.lower().startswith(value.partition("::")[0].lower())


@given(values)
def test_any_assignment_is_this_nodes_gpus_or_else_a_finding(text):
    judged = assess(snapshot(container("a.1", text)), Config())
    (workload,) = judged.workloads
    assert set(workload.assigned or ()) <= set(UUIDS)
    if workload.assigned is None or (text.replace(",", "").strip() and not workload.assigned):
        assert judged.verdict != "ok"
