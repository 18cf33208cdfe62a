"""Fixtures for tests on real Swarm nodes."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from rig.boot import boot_node
from rig.host import why_unfit


@pytest.hookimpl(tryfirst=True)  # Before `-m` picks tests by their marks.
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.node)
    # The slow ones first, so that no worker is left with one of them at the end.
    items.sort(key=lambda item: item.get_closest_marker("node") is None)


@pytest.fixture
def require_host():
    """Skips the test on a host that cannot boot that kind of node."""

    def require(old):
        if reason := why_unfit(old):
            if os.environ.get("CI"):  # A skip there would pass for a tested build.
                pytest.fail(reason, pytrace=False)
            pytest.skip(reason)

    return require


@pytest.fixture
def boot(require_host):
    """Boots a fresh node on each call, and removes them all when the test ends."""
    with ExitStack() as nodes:

        def boot_one(gpus=2, toolkit="1.18.1", old=False, bare=False):
            require_host(old)
            return nodes.enter_context(boot_node(gpus, toolkit, old, bare))

        yield boot_one


@pytest.fixture
def node(boot):
    return boot()
