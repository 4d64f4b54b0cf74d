"""Tests on the cluster that KUBECONFIG names. Only `make test-cluster` runs them.

They share one release, in a namespace of their own that enforces the restricted Pod Security
profile. Only the LeafPool resource definition, which belongs to no namespace, stays behind.
"""

import json
import os
import secrets

import pytest

from tests.cluster.release import Release, run
from tests.cluster.workload import Tpch

IMAGE = os.environ.get("KEYAKI_TEST_IMAGE")

collect_ignore_glob = [] if IMAGE else ["test_*.py"]


@pytest.fixture(scope="session")
def namespace():
    name = f"keyaki-test-{secrets.token_hex(3)}"
    metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    run("kubectl", "create", "--filename=-", input=json.dumps(manifest))
    yield name
    run("kubectl", "delete", "namespace", name, "--wait=false")


@pytest.fixture(scope="session")
def tpch(tmp_path_factory):
    return Tpch(tmp_path_factory.mktemp("tpch"))


@pytest.fixture(scope="session")
def installed(namespace, tpch):
    release = Release("keyaki", namespace, IMAGE)
    try:
        release.install()
        release.wait_until_ready()  # Helm 3 does not wait for custom resources.
        release.connect()
        for table, path in tpch.files.items():
            release.load(f"tpch.{table}", path)
    except BaseException:
        print(diagnosis(release))
        release.disconnect()
        raise
    yield release
    release.disconnect()


@pytest.fixture
def release(installed, request):
    """The release, with two leaves and TPC-H at scale 0.1."""
    installed.scale(2)
    failures = request.session.testsfailed
    yield installed
    if request.session.testsfailed > failures:
        print(diagnosis(installed))
        installed.connect()


def diagnosis(release):
    logs = ("--selector=app.kubernetes.io/name=keyaki", "--prefix", "--tail=30", "--ignore-errors")
    return "\n".join(
        [
            release.kubectl("get", "leafpools,pods", "--output=wide"),
            release.kubectl("events", "--types=Warning"),
            release.kubectl("logs", *logs),
        ]
    )
