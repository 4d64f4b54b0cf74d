import pytest
from google.api_core.exceptions import BadRequest, Conflict, NotFound
from google.cloud.bigquery import CopyJobConfig, TimePartitioning

APPEND = {"write_disposition": "WRITE_APPEND"}
TRUNCATE = {"write_disposition": "WRITE_TRUNCATE"}


def test_dispositions(sql):
    to_t = {"destination": sql.id("t")}
    with pytest.raises(NotFound):
        sql.job("SELECT 1 AS x", create_disposition="CREATE_NEVER", **to_t)
    assert [tuple(row) for row in sql.job("SELECT 1 AS x", **to_t).result()] == [(1,)]
    with pytest.raises(Conflict):
        sql.job("SELECT 2 AS x", **to_t)
    with pytest.raises(BadRequest, match="single SELECT"):
        sql.job("DELETE t WHERE TRUE; SELECT 2 AS x", **to_t, **APPEND)
    sql.job("SELECT x + 1 AS x FROM t", **to_t, **APPEND)
    assert sql("SELECT x FROM t ORDER BY x") == [[1], [2]]
    sql.job(
        "SELECT CAST(SUM(x) AS STRING) AS x, DATETIME '2025-01-01' AS d FROM t", **to_t, **TRUNCATE
    )
    assert sql("SELECT x, EXTRACT(YEAR FROM d) FROM t") == [["3", 2025]]


def test_an_append_matches_columns_and_members_by_name(sql):
    sql("CREATE TABLE t (a INT64 DEFAULT 7, s ARRAY<STRUCT<x INT64, y INT64, z INT64>>)")
    query = "SELECT 'new' AS b, [STRUCT(2 AS y, 1 AS X), (4, 3)] AS S"
    with pytest.raises(BadRequest, match="Cannot add field b"):
        sql.job(query, destination=sql.id("t"), **APPEND)
    sql.job(
        query, destination=sql.id("t"), schema_update_options=["ALLOW_FIELD_ADDITION"], **APPEND
    )
    found = sql("SELECT a, b, x, y, z FROM t, UNNEST(s) WITH OFFSET AS i ORDER BY i")
    assert found == [[7, "new", 1, 2, None], [7, "new", 3, 4, None]]


def test_anonymous_columns_and_members_are_given_names(sql):
    sql.job("SELECT [(1, 'a')]", destination=sql.id("t"))
    assert sql("SELECT f0_[0]._field_2 FROM t") == [["a"]]


def test_a_decorator_confines_the_write_to_one_partition(sql):
    rows = "SELECT DATE '2025-01-01' + i AS d, {} AS n FROM UNNEST({}) AS i"
    partitioning = TimePartitioning(field="d")
    sql.job(rows.format(1, [0, 1]), destination=sql.id("t"), time_partitioning=partitioning)
    sql.job(rows.format(2, [1]), destination=sql.id("t$20250102"), **TRUNCATE)
    with pytest.raises(BadRequest, match="20250102"):
        sql.job(rows.format(3, [0]), destination=sql.id("t$20250102"), **TRUNCATE)
    assert sql("SELECT n FROM t ORDER BY d") == [[1], [2]]


def test_copy_jobs(sql):
    def copy(sources, destination, **settings):
        sources, config = [sql.id(name) for name in sources], CopyJobConfig(**settings)
        sql.cluster.bigquery.copy_table(sources, sql.id(destination), job_config=config).result()
        return [n for [n] in sql(f"SELECT n FROM {destination.split('$')[0]} ORDER BY n")]

    sql("""CREATE TABLE a PARTITION BY d AS
             SELECT DATE '2025-01-01' + n AS d, n FROM UNNEST([0, 1]) n;
           CREATE TABLE b PARTITION BY d AS SELECT DATE '2025-01-02' AS d, 5 AS n""")
    assert copy(["a"], "c") == [0, 1]
    assert sql.table("c").time_partitioning.field == "d"
    with pytest.raises(Conflict):
        copy(["a"], "c")
    assert copy(["b$20250102"], "c$20250102", **TRUNCATE) == [0, 5]
    assert copy(["a", "b"], "c", **APPEND) == [0, 0, 1, 5, 5]
    assert copy(["a", "b"], "d") == [0, 1, 5]
    sql("DROP TABLE a")
    assert copy(["d"], "c", **TRUNCATE) == [0, 1, 5]
