"""A query's result as a table, and a script's statements as jobs."""

import pytest
from google.api_core.exceptions import BadRequest

from tests.api.samples import numbers, values
from tests.support.cluster import QueryFailed

EVERY_TYPE = """
    SELECT n, NUMERIC '1.25' * n AS price, TIME '01:02:03' AS t, INTERVAL n DAY AS wait,
        JSON '{"a": 1}' AS j, b'x' AS b, [STRUCT(n AS k, [1.5] AS xs)] AS items, (n, 'x') AS pair,
        TIMESTAMP '2025-03-05' AS seen, IF(n = 1, NULL, 's') AS s
    FROM UNNEST([1, 2]) AS n
"""


def result_of(client, sql):
    job = client.query(sql)
    job.result()
    return job.destination


def test_a_result_is_queried_and_copied(client, dataset):
    table = result_of(client, EVERY_TYPE)
    expected = values(client.query_and_wait(f"{EVERY_TYPE} ORDER BY n"))
    client.copy_table(table, f"{dataset}.kept").result()
    for name in table, f"{dataset}.kept":
        assert values(client.query_and_wait(f"SELECT * FROM `{name}` ORDER BY n")) == expected
    filtered = f"SELECT items[0].k FROM `{table}` WHERE s IS NOT NULL AND price > 2"
    assert values(client.query_and_wait(filtered)) == [(2,)]


@pytest.mark.parametrize("count", [0, 1_000_000])
def test_empty_and_large_results_are_tables_too(client, dataset, count):
    table = result_of(client, f"SELECT n, FORMAT('%050d', n) AS s FROM ({numbers(count)})")
    client.copy_table(table, f"{dataset}.kept").result()
    assert client.get_table(f"{dataset}.kept").num_rows == count
    joined = f"SELECT COUNT(*) FROM `{table}` JOIN {dataset}.kept USING (n) WHERE n > 5"
    assert values(client.query_and_wait(joined)) == [(max(count - 5, 0),)]


def test_a_result_cannot_be_changed(cluster, client):
    with pytest.raises(QueryFailed, match="can only be selected from"):
        cluster.query(f"INSERT `{result_of(client, 'SELECT 1 AS n')}` VALUES (2)")


def test_a_script_has_a_child_job_for_each_statement(client, dataset):
    script = client.query(
        f"""DECLARE n INT64 DEFAULT 2;
        CREATE TABLE {dataset}.t (x INT64);
        INSERT {dataset}.t VALUES (1), (n);
        SELECT SUM(x) FROM {dataset}.t;
        EXECUTE IMMEDIATE 'SELECT "last"'"""
    )
    script.result()
    last, total, insert, create = client.list_jobs(parent_job=script)
    assert client.get_job(script.job_id).num_child_jobs == 4
    assert (create.statement_type, create.parent_job_id) == ("CREATE_TABLE", script.job_id)
    assert insert.num_dml_affected_rows == 2
    assert insert.script_statistics.stack_frames[0].start_line == 3
    assert (values(total.result()), total.total_bytes_processed) == ([(3,)], 16)
    assert (last.query, values(last.result())) == ('SELECT "last"', [("last",)])
    assert not any(job.parent_job_id for job in client.list_jobs(max_results=10))
    counted = (
        f"SELECT COUNT(*) FROM INFORMATION_SCHEMA.JOBS WHERE parent_job_id = '{script.job_id}'"
    )
    assert values(client.query_and_wait(counted)) == [(4,)]


def test_the_children_of_a_failed_script_show_how_far_it_got(client):
    script = client.query("SELECT 1; SELECT ERROR('no'); SELECT 3")
    with pytest.raises(BadRequest):
        script.result()
    children = client.list_jobs(parent_job=script)
    assert [bool(child.error_result) for child in children] == [True, False]
