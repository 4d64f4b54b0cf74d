import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.cluster import Cluster

pytest_plugins = ["tests.support.s3"]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Two leaves of one slot, shared by every test: keep to your own dataset, and kill nothing."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def dataset(cluster):
    """The name of a new, empty dataset in the shared cluster."""
    return cluster.dataset()


@pytest.fixture
def start_cluster(tmp_path_factory):
    """Starts clusters with other settings, which stop when the test ends."""
    with ExitStack() as stack:

        def start(**settings):
            return stack.enter_context(Cluster(tmp_path_factory.mktemp("cluster"), **settings))

        yield start


@pytest.fixture(scope="session")
def suites():
    """The folder of outside data: conformance cases, workloads and sample files."""
    if not (folder := os.environ.get("KEYAKI_SUITES")):
        pytest.skip("KEYAKI_SUITES does not name the folder of outside suites")
    return Path(folder)
