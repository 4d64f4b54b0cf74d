"""The number of leaves, set with kubectl and by the autoscaler."""

import json

from tests.cluster.release import eventually
from tests.cluster.workload import SHUFFLE, SMALL_GROUP_BY, addresses_of, leaves_of


def set_autoscaling(release, policy):
    patch = json.dumps({"spec": {"autoscaling": policy}})
    release.kubectl("patch", release.pool, "--type=merge", "--patch", patch)


def test_scaling_under_load_fails_no_query(release, tpch):
    with tpch.continuous_queries(release):
        for leaves in (4, 1):
            release.scale(leaves)
            used = leaves_of(tpch.ask(release, SHUFFLE))
            assert used == addresses_of(release.pods("leaf"))
            assert len(used) == leaves
        eventually(lambda: len(release.tree()["leaves"]) == 1)
    assert "Scaled Deployment keyaki-leaf to 4" in release.kubectl("events", "--for", release.pool)


def test_the_pool_sleeps_wakes_for_a_query_and_grows_under_load(release, tpch):
    set_autoscaling(release, {"minReplicas": 0, "maxReplicas": 2, "idleSeconds": 5})
    try:
        eventually(lambda: not release.tree()["leaves"])
        release.wait_until_ready()
        assert release.pods("leaf") == release.pods("mixer") == []
        tpch.ask(release, SMALL_GROUP_BY)
        with tpch.continuous_queries(release):
            eventually(lambda: sum(not leaf["draining"] for leaf in release.tree()["leaves"]) == 2)
    finally:
        set_autoscaling(release, None)
