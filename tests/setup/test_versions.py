import pytest

from agent.setup import versions


@pytest.mark.parametrize(
    ("version", "evicts"),
    [
        *((each, False) for each in ("20.10.24+dfsg1", "23.0.1", "25.0.3", "26.1.5", "dev", "")),
        *((each, True) for each in ("23.0.2", "23.0.10", "24.0.7-ce", "24.0", "25.0.2")),
    ],
)
def test_counts_are_evicted_from_23_0_2_to_25_0_2(version, evicts):
    assert versions.evicts_counts(version) == evicts
