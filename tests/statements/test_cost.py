"""Bytes are counted as BigQuery counts them: 8 for an INT64, a DATE or a TIMESTAMP."""

import pytest
from google.cloud.bigquery import ScalarQueryParameter

DAYS, PER_DAY = 10, 100
ROWS = DAYS * PER_DAY


@pytest.fixture(scope="module")
def sql(module_sql):
    module_sql(f"""
        CREATE TABLE events PARTITION BY DATE(ts) AS
        SELECT TIMESTAMP_ADD(TIMESTAMP '2025-01-01 12:00:00', INTERVAL MOD(i, {DAYS}) DAY) AS ts,
               i AS id, STRUCT(i AS n, 'a long address' AS url) AS page,
               [STRUCT(i AS price, 'a long name' AS name)] AS items
        FROM UNNEST(GENERATE_ARRAY(1, {ROWS})) AS i""")
    return module_sql


def shards_read(answer):
    return sum(stage["shards"] for stage in answer["stats"]["stages"])


@pytest.mark.parametrize(
    ("query", "values"),
    [
        ("SELECT COUNT(*) FROM events", 0),
        ("SELECT SUM(id) FROM events", ROWS),
        ("SELECT SUM(page.n) FROM (SELECT * FROM events)", ROWS),
        ("SELECT SUM(price) FROM events, UNNEST(items)", ROWS),
        ("SELECT ts, id FROM events WHERE DATE(ts) = '2025-01-03'", 2 * PER_DAY),
        ("SELECT ts, id FROM events WHERE ts >= '2025-01-09'", 4 * PER_DAY),
        ("SELECT ts FROM events WHERE ts > CURRENT_TIMESTAMP() - INTERVAL 1 DAY", 0),
        (
            """DECLARE days DEFAULT [DATE '2025-01-02', '2025-01-07'];
               SELECT ts FROM events WHERE DATE(ts) IN UNNEST(days)""",
            2 * PER_DAY,
        ),
        ("DECLARE days ARRAY<DATE>; SELECT ts FROM events WHERE DATE(ts) IN UNNEST(days)", 0),
    ],
)
def test_a_dry_run_gives_the_bytes_that_the_query_then_reads(sql, query, values):
    dry = sql.query(query, dry_run=True)
    assert (dry["stats"]["bytes_scanned"], dry["stats"]["stages"]) == (8 * values, [])
    assert sql.query(query)["stats"]["bytes_scanned"] == 8 * values


def test_a_parameter_prunes_partitions(sql):
    day = ScalarQueryParameter("day", "DATE", "2025-01-05")
    job = sql.job("SELECT ts FROM events WHERE DATE(ts) = @day", query_parameters=[day])
    assert job.total_bytes_processed == 8 * PER_DAY


def test_integer_ranges_prune(sql):
    sql("""CREATE TABLE ranged PARTITION BY RANGE_BUCKET(id, GENERATE_ARRAY(0, 800, 200)) AS
           SELECT id FROM events""")
    assert sql.bytes("SELECT id FROM ranged WHERE id = 250") == 8 * 200
    assert sql("SELECT COUNT(*) FROM ranged WHERE id > 900") == [[100]]


def test_clustering_prunes(sql):
    rows = """SELECT MOD(a * 7919 + b, 1000) AS customer,
                     FARM_FINGERPRINT(CAST(a * b AS STRING)) AS n
              FROM UNNEST(GENERATE_ARRAY(1, 1000)) AS a, UNNEST(GENERATE_ARRAY(1, 1000)) AS b"""
    sql(f"CREATE TABLE clustered CLUSTER BY customer AS {rows}")
    query = "SELECT COUNT(n) FROM clustered WHERE customer = 500"
    assert sql(query) == [[1000]]
    assert sql.bytes(query) <= sql.bytes("SELECT * FROM clustered") / 2


def test_dml_rewrites_only_the_shards_that_it_changes(sql):
    sql("CREATE TABLE edited COPY events")
    written = sql.query("UPDATE edited SET page.n = 0 WHERE id = 5")
    assert written["stats"]["stages"][-1]["shards"] == 1
    overwrite = """MERGE edited USING (SELECT * FROM events WHERE FALSE) ON FALSE
                   WHEN NOT MATCHED BY SOURCE AND DATE(ts) = '2025-01-03' THEN DELETE
                   WHEN NOT MATCHED THEN INSERT ROW"""
    assert sql.bytes(overwrite) <= 2 * sql.bytes("SELECT * FROM edited") / DAYS
    assert sql.affected(overwrite) == PER_DAY


def test_the_byte_limit_holds_for_queries_dml_and_whole_scripts(sql):
    scan, limit = "SELECT SUM(id) AS n FROM events", {"maximum_bytes_billed": 8 * ROWS}
    assert sql(scan, **limit) == [[500500]]
    for text in (
        "SELECT SUM(id + page.n) FROM events",
        "DELETE events WHERE id = 500",
        "CREATE TABLE never AS SELECT * FROM events",
        f"DECLARE n DEFAULT ({scan}); BEGIN {scan}; EXCEPTION WHEN ERROR THEN SELECT 1; END",
    ):
        assert sql.fails(text, "bytes billed", **limit).reason == "bytesBilledLimitExceeded"
    assert sql(scan) == [[500500]]


def test_explain_runs_the_query_only_with_analyze(sql):
    query = "SELECT page.url, COUNT(*) FROM events GROUP BY 1"
    planned, analyzed = sql.query(f"EXPLAIN {query}"), sql.query(f"EXPLAIN ANALYZE {query}")
    assert (shards_read(planned), shards_read(analyzed)) == (0, DAYS)
    for answer in (planned, analyzed):
        assert "gather" in str(answer["rows"]).lower()
