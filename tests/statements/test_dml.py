import pytest
from google.cloud.bigquery import DmlStats


@pytest.fixture
def stock(sql):
    """Three shards, one for each day."""
    sql("""
        CREATE TABLE stock PARTITION BY day AS
        SELECT id, DATE '2025-01-01' + DIV(id - 1, 2) AS day, 10 * id AS n
        FROM UNNEST(GENERATE_ARRAY(1, 6)) AS id""")
    return lambda: dict(sql("SELECT id, n FROM stock"))


def test_insert_fills_what_it_leaves_out(sql):
    sql("""CREATE TABLE t (id INT64 NOT NULL, arm STRING DEFAULT 'ctl', tags ARRAY<STRING>,
           token STRING DEFAULT GENERATE_UUID(), price NUMERIC(5, 2))""")
    assert sql.affected("INSERT t (price, id) VALUES (1.005, 1), (NULL, 2)") == 2
    sql("INSERT t VALUES (3, DEFAULT, ['x'], 'own', 2), (4, NULL, NULL, DEFAULT, 3)")
    assert sql("SELECT id, arm, ARRAY_LENGTH(tags), CAST(price AS STRING) FROM t ORDER BY id") == [
        [1, "ctl", 0, "1.01"],
        [2, "ctl", 0, None],
        [3, "ctl", 1, "2"],
        [4, None, 0, "3"],
    ]
    assert sql("SELECT COUNT(DISTINCT token) FROM t") == [[4]]


def test_a_row_that_breaks_the_schema_stops_the_whole_statement(sql):
    sql("CREATE TABLE t (id INT64 NOT NULL, code STRING(2), price NUMERIC(3, 1))")
    sql("INSERT t VALUES (1, 'ab', 1), (2, 'cd', 2)")
    sql.fails("INSERT t (id) VALUES (3), (NULL)", "id")
    sql.fails("INSERT t (id, code) VALUES (3, 'abc')", "code")
    sql.fails("UPDATE t SET price = price * 50 WHERE TRUE", "price")
    sql.fails("UPDATE t SET id = NULLIF(id, 2) WHERE TRUE", "id")
    sql.fails(
        "MERGE t USING (SELECT 1) ON FALSE WHEN NOT MATCHED THEN INSERT (code) VALUES ('x')", "id"
    )
    assert sql("SELECT id, code FROM t ORDER BY id") == [[1, "ab"], [2, "cd"]]


def test_update_and_delete_count_exactly_and_spare_null_conditions(sql, stock):
    assert sql.affected("UPDATE stock SET n = NULL WHERE id = 1") == 1
    assert sql.affected("UPDATE stock SET n = DIV(120, id - 3) WHERE id > 3") == 3
    assert sql.affected("DELETE stock WHERE n < 45") == 3
    assert sql.affected("DELETE stock WHERE id = 99") == 0
    assert stock() == {1: None, 4: 120, 5: 60}
    assert sql.affected("TRUNCATE TABLE stock") == 3
    assert stock() == {}


def test_a_condition_guards_the_one_after_it(sql):
    sql("CREATE TABLE t AS SELECT s FROM UNNEST(['1', '2', '3', 'x']) AS s")
    assert sql.affected("UPDATE t SET s = '9' WHERE s != 'x' AND CAST(s AS INT64) = 1") == 1
    assert sql.affected("DELETE t WHERE s != 'x' AND CAST(s AS INT64) = 2") == 1
    assert sql("SELECT s FROM t ORDER BY s") == [["3"], ["9"], ["x"]]


def test_an_update_moves_a_row_to_its_new_partition(sql, stock):
    sql("UPDATE stock SET day = '2025-02-01' WHERE id = 1")
    assert sql("SELECT id FROM stock WHERE day = '2025-02-01'") == [[1]]
    assert sql("SELECT id FROM stock WHERE day = '2025-01-01'") == [[2]]


def test_subqueries_see_the_table_as_it_was(sql, stock):
    before = "(SELECT SUM(n) FROM stock AS s WHERE s.id < stock.id)"
    assert sql.affected(f"UPDATE stock SET n = {before} WHERE id IN (2, 3, 6)") == 3
    assert sql.affected("DELETE stock WHERE id - 3 IN (SELECT id FROM stock WHERE n = 10)") == 2
    assert stock() == {1: 10, 2: 10, 3: 30, 6: 150}


def test_update_from_needs_one_source_row_for_each_target_row(sql, stock):
    update = "UPDATE stock SET n = x FROM UNNEST({}) AS x WHERE id = DIV(x, 100)"
    sql.fails(update.format([101, 102, 500]), "at most one source row")
    assert sql.affected(update.format([101, 500, 900])) == 2
    assert stock() == {1: 101, 2: 20, 3: 30, 4: 40, 5: 500, 6: 60}


def test_nested_and_specially_stored_columns_survive_a_rewrite(sql):
    sql("""CREATE TABLE t AS SELECT id, STRUCT(id AS a, [STRUCT(TIME '01:02:03' AS t)] AS b) AS s,
           JSON '{"k": 1}' AS j, [1, 2, 3] AS xs FROM UNNEST([1, 2, 3]) AS id""")
    sql("UPDATE t SET s.a = 7 WHERE id = 1")
    sql("UPDATE t SET xs = ARRAY(SELECT x FROM UNNEST(xs) AS x WHERE x != id) WHERE id = 2")
    found = sql("SELECT s.a, CAST(s.b[0].t AS STRING), INT64(j.k), xs FROM t ORDER BY id")
    assert found == [
        [7, "01:02:03", 1, [1, 2, 3]],
        [2, "01:02:03", 1, [1, 3]],
        [3, "01:02:03", 1, [1, 2, 3]],
    ]


def test_merge_takes_the_first_clause_that_applies(sql, stock):
    job = sql.job("""
        MERGE stock AS t USING UNNEST([STRUCT(1 AS id, 0 AS n), (2, 5), (3, NULL), (7, 7), (8, 0),
                                       (NULL, 9)]) AS s ON t.id = s.id
        WHEN MATCHED AND s.n = 0 THEN DELETE
        WHEN MATCHED AND s.n >= 0 THEN UPDATE SET n = DIV(t.n, s.n)
        WHEN NOT MATCHED AND s.n > 0 THEN INSERT (id, n) VALUES (id, n)
        WHEN NOT MATCHED BY SOURCE AND t.id = 4 THEN UPDATE SET n = -1
        WHEN NOT MATCHED BY SOURCE AND t.id != 5 THEN DELETE""")
    assert (job.statement_type, job.num_dml_affected_rows) == ("MERGE", 6)
    assert job.dml_stats == DmlStats(inserted_row_count=2, updated_row_count=2, deleted_row_count=2)
    assert stock() == {2: 4, 3: 30, 4: -1, 5: 50, 7: 7, None: 9}


def test_merge_refuses_two_updates_of_a_row_and_allows_two_deletes(sql, stock):
    merge = "MERGE stock USING UNNEST([1, 1, 2]) AS x ON id = x WHEN MATCHED THEN "
    sql.fails(merge + "UPDATE SET n = x", "at most one source row")
    assert sql.affected(merge + "DELETE") == 2
    assert set(stock()) == {3, 4, 5, 6}


def test_a_condition_of_one_clause_does_not_hide_matches_from_another(sql, stock):
    affected = sql.affected("""
        MERGE stock USING UNNEST([1, 3, 9]) AS x ON id = x
        WHEN MATCHED AND day = '2025-01-02' THEN UPDATE SET n = 0
        WHEN NOT MATCHED THEN INSERT (id) VALUES (x)""")
    assert affected == 2
    assert stock() == {1: 10, 2: 20, 3: 0, 4: 40, 5: 50, 6: 60, 9: None}


def test_a_random_choice_is_made_once(sql):
    sql("CREATE TABLE t AS SELECT id, 0 AS n FROM UNNEST(GENERATE_ARRAY(1, 2000)) AS id")
    left = 2000 - sql.affected("DELETE t WHERE RAND() < 0.5")
    updated = sql.affected("""
        MERGE t USING (SELECT id FROM t ORDER BY RAND() LIMIT 500) AS s ON t.id = s.id
        WHEN MATCHED AND RAND() < 0.5 THEN UPDATE SET n = 1""")
    assert 0 < updated < 500
    assert sql("SELECT COUNT(*), COUNT(DISTINCT id), SUM(n) FROM t") == [[left, left, updated]]


def test_a_merge_of_many_rows(sql):
    sql("""CREATE TABLE t AS SELECT 1000 * a + b AS id, 0 AS n
           FROM UNNEST(GENERATE_ARRAY(0, 499)) AS a, UNNEST(GENERATE_ARRAY(0, 999)) AS b""")
    affected = sql.affected("""
        MERGE t USING (SELECT 2 * id AS id, 1 AS n FROM t) AS s ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET n = s.n WHEN NOT MATCHED THEN INSERT ROW""")
    assert affected == 500_000
    assert sql("SELECT COUNT(*), COUNT(DISTINCT id), SUM(n) FROM t") == [
        [750_000, 750_000, affected]
    ]


def test_dml_respects_require_partition_filter(sql, stock):
    sql("ALTER TABLE stock SET OPTIONS (require_partition_filter = TRUE)")
    sql.fails("DELETE stock WHERE id = 1", "filter")
    assert sql.affected("DELETE stock WHERE id = 1 AND day = '2025-01-01'") == 1
    merge = "MERGE stock USING (SELECT 3 AS x) ON id = x {} WHEN MATCHED THEN UPDATE SET n = 0"
    sql.fails(merge.format(""), "filter")
    assert sql.affected(merge.format("AND day >= '2025-01-02'")) == 1
    recent = "day >= DATE_SUB(DATE '2025-01-04', INTERVAL 1 DAY)"
    assert (
        sql.affected(
            f"{merge.format(f'AND {recent}')} WHEN NOT MATCHED BY SOURCE AND {recent} THEN DELETE"
        )
        == 2
    )


def test_a_dry_run_changes_nothing(sql, stock):
    before = stock()
    for statement in (
        "DELETE stock WHERE id = 1",
        "TRUNCATE TABLE stock",
        "DROP TABLE stock",
        "INSERT stock (id) VALUES (9)",
        "CREATE OR REPLACE TABLE stock (x INT64)",
    ):
        sql(statement, dry_run=True)
    assert stock() == before
