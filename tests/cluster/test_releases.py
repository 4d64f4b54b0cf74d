"""Helm after the first install: upgrades, a second release, and uninstalling."""

import json

from tests.cluster.release import Release, eventually
from tests.cluster.workload import BROADCAST_JOIN, SHUFFLE, addresses_of, leaves_of


def test_an_upgrade_rolls_the_leaves_under_load_and_keeps_the_scale(release, tpch):
    release.scale(3)
    with tpch.continuous_queries(release):
        release.upgrade(leaves={"cache": {"size": "3Gi"}})
        release.wait_until_ready()
    serving = [leaf for leaf in release.tree()["leaves"] if not leaf["draining"]]
    assert [leaf["cache_size"] for leaf in serving] == [3 * 2**30] * 3


def test_an_upgrade_of_every_service_keeps_the_secrets_and_takes_a_new_scale(release, tpch):
    secrets = release.secret()
    release.upgrade(settings={"KEYAKI_LOG_LEVEL": "debug"}, leaves={"replicas": 1})
    release.wait_until_ready()
    release.connect()
    assert release.secret() == secrets
    assert len(leaves_of(tpch.ask(release, SHUFFLE))) == 1


def test_a_second_release_with_tls_named_tokens_and_an_outside_s3(release, tpch, tmp_path):
    minio = release.secret()
    keys = {
        "AWS_ACCESS_KEY_ID": minio["minio-user"],
        "AWS_SECRET_ACCESS_KEY": minio["minio-password"],
    }
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": keys}
    release.kubectl("create", "--filename=-", input=json.dumps(secret))
    # The first release's MinIO plays the outside S3, so it must hear from other pods.
    release.upgrade(networkPolicy={"enabled": False})
    second = Release("keyaki-two", release.namespace, release.image)
    second.install(
        minio={"enabled": False},
        s3={"endpoint": "http://keyaki-minio:9000", "prefix": "two", "existingSecret": "s3"},
        tls={"enabled": True},
        auth={"tokens": [{"name": "app", "role": "read", "datasets": ["tpch"]}]},
        leaves={"replicas": 3, "resources": {"requests": {"cpu": 0.05}}},
        mixers={"fanIn": 2},
    )
    try:
        second.wait_until_ready()
        authority = tmp_path / "ca.crt"
        authority.write_text(second.secret("-tls")["ca.crt"])
        second.authority = str(authority)
        second.connect()
        second.load("tpch.lineitem", tpch.files["lineitem"])
        assert "Succeeded" in second.helm("test")

        second.token = second.secret()["token-app"]
        reply = tpch.ask(second, SHUFFLE)
        assert leaves_of(reply) == addresses_of(second.pods("leaf"))
        assert len(second.pods("mixer")) == 3
        assert max(stage["mixer_levels"] for stage in reply["stats"]["stages"]) == 2
        drop = {"sql": "DROP TABLE tpch.lineitem"}
        assert second.request("POST", "/query", json=drop).status_code == 403
        assert leaves_of(tpch.ask(release, SHUFFLE)) == addresses_of(release.pods("leaf"))
    finally:
        second.uninstall()


def test_tables_outlive_an_uninstall(release, tpch):
    release.uninstall()
    eventually(lambda: not release.get("pods,deployments,leafpools")["items"])
    release.install()
    release.wait_until_ready()
    release.connect()
    tpch.ask(release, BROADCAST_JOIN)
