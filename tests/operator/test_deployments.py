import pytest

from keyaki_operator.deployments import deployments_for
from tests.operator.fakes import pool


def container(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]


def environment(deployment):
    return {
        variable["name"]: variable.get("value")
        or variable["valueFrom"]["resourceFieldRef"]["resource"]
        for variable in container(deployment)["env"]
    }


@pytest.mark.parametrize(
    ("leaves", "fan_in", "mixers"),
    [(0, 8, 0), (1, 8, 1), (8, 8, 1), (9, 8, 3), (4, 2, 3), (5, 2, 6), (1000, 10, 111)],
)
def test_mixers_follow_from_the_fan_in(leaves, fan_in, mixers):
    deployments = deployments_for(pool(replicas=leaves, fanIn=fan_in))
    assert deployments["leaf"]["spec"]["replicas"] == leaves
    assert deployments["mixer"]["spec"]["replicas"] == mixers


def test_each_role_takes_its_budget_from_its_own_resources():
    deployments = deployments_for(pool())
    assert container(deployments["leaf"])["args"] == ["serve", "leaf"]
    assert container(deployments["leaf"])["resources"]["limits"]["memory"] == "4Gi"
    assert environment(deployments["leaf"]) == {
        "KEYAKI_LEAF_MEMORY": "limits.memory",
        "KEYAKI_SLOTS": "limits.cpu",
        "KEYAKI_VERSION": "keyaki:1",
    }
    assert container(deployments["mixer"])["args"] == ["serve", "mixer"]
    assert container(deployments["mixer"])["resources"]["limits"]["memory"] == "1Gi"
    assert environment(deployments["mixer"])["KEYAKI_MIXER_MEMORY"] == "limits.memory"


def test_without_a_cpu_limit_slots_follow_the_request():
    resources = {"requests": {"cpu": "3"}, "limits": {"memory": "4Gi"}}
    leaves = deployments_for(pool(leaf={"resources": resources}))["leaf"]
    assert environment(leaves)["KEYAKI_SLOTS"] == "requests.cpu"


def test_a_variable_in_the_template_wins():
    given = {"name": "keyaki", "image": "keyaki:1", "env": [{"name": "KEYAKI_SLOTS", "value": "5"}]}
    leaves = deployments_for(pool(template={"spec": {"containers": [given]}}))["leaf"]
    assert environment(leaves)["KEYAKI_SLOTS"] == "5"


def test_the_pool_owns_its_deployments_and_their_selectors_differ():
    leaves, mixers = deployments_for(pool()).values()
    assert leaves["spec"]["selector"] != mixers["spec"]["selector"]
    for deployment in (leaves, mixers):
        assert deployment["metadata"]["ownerReferences"][0]["uid"] == "pool-uid"
        labels = deployment["spec"]["template"]["metadata"]["labels"]
        assert deployment["spec"]["selector"]["matchLabels"].items() <= labels.items()
