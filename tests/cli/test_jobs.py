import json

from tests.api.samples import ENDLESS


def test_a_running_job_is_listed_then_cancelled(keyaki, cluster):
    job = cluster.api("POST", "jobs", json={"configuration": {"query": {"query": ENDLESS}}})
    job_id = job["jobReference"]["jobId"]
    try:
        assert job_id in keyaki("jobs", "--running").stdout
    finally:
        assert keyaki("cancel", job_id).stdout == f"Cancelled job {job_id}.\n"
    assert job_id not in keyaki("jobs", "--running").stdout
    assert keyaki("jobs", "-n", "1").stdout.splitlines()[2].split()[:2] == [job_id, "cancelled"]
    assert ENDLESS.strip() in keyaki("show", "--job", job_id).stdout


def test_cancelling_a_finished_job_says_that_it_had_ended(keyaki, cluster):
    job = cluster.api("POST", "jobs", json={"configuration": {"query": {"query": "SELECT 1"}}})
    job_id = cluster.wait_for_job(job["jobReference"]["jobId"])["jobReference"]["jobId"]
    assert "had already ended: done" in keyaki("cancel", job_id, code=1).stderr


def test_status_lists_the_tree(keyaki):
    leaves = json.loads(keyaki("status", "--json").stdout)["tree"]["leaves"]
    lines = keyaki("status").stdout.splitlines()
    shown = [line.split()[1] for line in lines if line.startswith("leaf")]
    assert sorted(shown) == sorted(leaf["address"] for leaf in leaves)
    assert len(shown) == 2
