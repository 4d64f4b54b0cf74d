import json
import time

import pytest
from google.api_core.exceptions import Forbidden


def test_a_wildcard_has_the_newest_schema_and_prunes_by_suffix(sql):
    sql("""CREATE TABLE day_01 AS SELECT 1 AS n, STRUCT(1 AS a) AS s, 'text' AS changed, 0 AS gone;
           CREATE TABLE day_02 AS SELECT STRUCT(3 AS b, 2 AS a) AS s, 2 AS n, 7 AS changed,
                                         9 AS added;
           CREATE TABLE other AS SELECT 3 AS n""")
    found = sql("SELECT _TABLE_SUFFIX, n, s.a, s.b, added FROM `day_*` ORDER BY n")
    assert found == [["01", 1, 1, None, None], ["02", 2, 2, 3, 9]]
    assert sql("SELECT changed FROM `day_*` WHERE _TABLE_SUFFIX > '01'") == [[7]]
    assert sql.bytes("SELECT n FROM `day_*` WHERE _TABLE_SUFFIX = '02'") == 8
    sql.fails("SELECT changed FROM `day_*`", "Cannot read field 'changed'")
    sql.fails("SELECT * FROM `night_*`", "does not match any table")
    sql("CREATE TABLE day_03 AS SELECT 3 AS n")
    assert sql("SELECT SUM(n) FROM `day_*`") == [[6]]


def test_ingestion_time_is_hidden_kept_by_dml_and_prunes(sql):
    sql("""CREATE TABLE t (n INT64) PARTITION BY _PARTITIONDATE; INSERT t VALUES (1);
           INSERT t (_PARTITIONTIME, n) VALUES (TIMESTAMP '2025-06-01', 2), ('2025-06-01', 3);
           UPDATE t SET n = 20 WHERE n = 2 AND _PARTITIONDATE = '2025-06-01'""")
    assert sql("SELECT * FROM t WHERE _PARTITIONDATE = '2025-06-01' ORDER BY n") == [[3], [20]]
    assert sql("SELECT n FROM t WHERE _PARTITIONDATE >= CURRENT_DATE() - 1") == [[1]]
    assert sql.bytes("SELECT n FROM t WHERE _PARTITIONDATE > '2025-06-01'") <= 16


def test_expired_partitions_are_gone(sql):
    sql("CREATE TABLE t PARTITION BY d AS SELECT CURRENT_DATE() - n d FROM UNNEST([0, 9, NULL]) n")
    assert sql("SELECT COUNT(*) FROM t", use_cache=True) == [[3]]
    sql("ALTER TABLE t SET OPTIONS (partition_expiration_days = 5)")
    assert sql("SELECT COUNT(*) FROM t", use_cache=True) == [[2]]


def test_the_past_can_be_read_and_restored(sql):
    sql("CREATE TABLE t AS SELECT 1 AS x")
    time.sleep(0.01)
    [[moment]] = sql("SELECT UNIX_MICROS(CURRENT_TIMESTAMP())")
    sql("UPDATE t SET x = 2 WHERE TRUE")
    past = f"FOR SYSTEM_TIME AS OF TIMESTAMP_MICROS({moment})"
    assert sql(f"SELECT old.x, t.x FROM t AS old {past}, t") == [[1, 2]]
    assert sql(f"CREATE OR REPLACE TABLE t CLONE t {past}; SELECT x FROM t") == [[1]]
    sql.fails("SELECT x FROM t FOR SYSTEM_TIME AS OF TIMESTAMP '2999-01-01'", "future")


def test_a_query_asked_again_sees_every_change(sql):
    sql("CREATE TABLE t AS SELECT 1 AS x; CREATE VIEW v AS SELECT SUM(x) AS x FROM t")
    for change, expected in (
        ("SELECT 1", 1),
        ("INSERT t VALUES (2)", 3),
        ("CREATE OR REPLACE TABLE t AS SELECT 5 AS x", 5),
        ("CREATE OR REPLACE VIEW v AS SELECT -x AS x FROM t", -5),
    ):
        sql(change)
        answers = [sql.query("SELECT x FROM v", use_cache=True) for _ in range(2)]
        assert [answer["rows"] for answer in answers] == [[[expected]]] * 2
        assert [answer["stats"]["cache_hit"] for answer in answers] == [False, True]
    sql("CREATE OR REPLACE VIEW v AS SELECT RAND() AS x")
    assert sql("SELECT x FROM v", use_cache=True) != sql("SELECT x FROM v", use_cache=True)


def test_information_schema_describes_a_dataset(sql):
    sql("""CREATE TABLE t (d DATE, s STRUCT<a STRING(3) OPTIONS (description = 'inner')> NOT NULL)
           PARTITION BY d OPTIONS (description = 'outer');
           INSERT t VALUES ('2025-01-01', STRUCT('a')), ('2025-01-01', STRUCT('b')),
                           (NULL, STRUCT('c'));
           CREATE VIEW v AS SELECT d FROM t; CREATE FUNCTION f(x INT64) AS (x + 1)""")

    def read(columns, view):
        return sql(f"SELECT {columns} FROM {sql.dataset}.INFORMATION_SCHEMA.{view} ORDER BY 1")

    assert read("table_name, table_type", "TABLES") == [["t", "BASE TABLE"], ["v", "VIEW"]]
    assert read("view_definition", "VIEWS") == [["SELECT d FROM t"]]
    assert read("option_name, option_value", "TABLE_OPTIONS") == [["description", '"outer"']]
    assert read("partition_id, total_rows", "PARTITIONS") == [["20250101", 2], ["__NULL__", 1]]
    assert read("routine_name, routine_definition", "ROUTINES") == [["f", "x + 1"]]
    assert read("field_path", "COLUMN_FIELD_PATHS WHERE description = 'inner'") == [["s.a"]]
    assert read(
        "data_type, is_nullable, is_partitioning_column", "COLUMNS WHERE table_name = 't'"
    ) == [
        ["DATE", "YES", "YES"],
        ["STRUCT<a STRING(3)>", "NO", "NO"],
    ]
    assert sql("SELECT row_count, type FROM __TABLES__ ORDER BY table_id") == [[3, 1], [0, 2]]
    assert [sql.dataset] in sql("SELECT schema_name FROM INFORMATION_SCHEMA.SCHEMATA")
    sql.fails("SELECT * FROM INFORMATION_SCHEMA.SEARCH_INDEXES", "not supported")


def test_information_schema_lists_jobs(sql):
    job = sql.job("CREATE TABLE t AS SELECT 1 AS x", labels={"team": "web"})
    assert sql(f"""SELECT statement_type, state, destination_table.table_id, labels[0].value,
                          error_result IS NULL
                   FROM `region-us`.INFORMATION_SCHEMA.JOBS WHERE job_id = '{job.job_id}'""") == [
        ["CREATE_TABLE_AS_SELECT", "DONE", "t", "web", True]
    ]


def test_no_statement_reaches_past_a_tokens_datasets(start_cluster):
    tokens = [
        {"name": "writer", "token": "writer-token", "role": "write", "datasets": ["own"]},
        {"name": "reader", "token": "reader-token", "role": "read", "datasets": ["own"]},
    ]
    cluster = start_cluster(leaves=1, tokens=json.dumps(tokens))
    cluster.query("""
        CREATE SCHEMA own; CREATE SCHEMA private; CREATE TABLE own.t (x INT64);
        CREATE TABLE private.t AS SELECT 1 AS x; CREATE VIEW own.v AS SELECT x FROM private.t;
        CREATE FUNCTION private.f() AS (1);
        CREATE FUNCTION own.f() AS ((SELECT x FROM private.t))""")
    writer, reader = (cluster.bigquery_client(token["token"]) for token in tokens)
    refused = {
        writer: """SELECT * FROM own.v; SELECT * FROM `private.*`; SELECT private.f();
            SELECT own.f(); SELECT * FROM private.__TABLES__; SELECT * FROM private.missing;
            SELECT * FROM private.INFORMATION_SCHEMA.TABLES; CREATE TABLE own.c COPY private.t;
            CREATE TABLE own.c LIKE private.t; INSERT private.t VALUES (1); DROP SCHEMA private;
            CREATE SCHEMA more; CREATE TABLE private.u (x INT64); DROP FUNCTION private.f;
            SELECT * FROM `_keyaki._scripts.*`; EXECUTE IMMEDIATE 'SELECT * FROM private.t'""",
        reader: """INSERT own.t VALUES (1); DELETE own.t WHERE TRUE; TRUNCATE TABLE own.t;
            DROP TABLE own.t; ALTER TABLE own.t ADD COLUMN y INT64; CREATE VIEW own.w AS SELECT 1 x;
            ALTER SCHEMA own SET OPTIONS (description = 'x'); CREATE FUNCTION own.g() AS (1)""",
    }
    for client, statements in refused.items():
        for statement in statements.split(";"):
            with pytest.raises(Forbidden, match="Access Denied"):
                client.query_and_wait(statement)

    def seen(query):
        return {row[0] for row in reader.query_and_wait(query)}

    assert seen("SELECT table_schema FROM `region-us`.INFORMATION_SCHEMA.TABLES") == {"own"}
    assert seen("SELECT user_email FROM `region-us`.INFORMATION_SCHEMA.JOBS") == {"reader"}
    assert seen("CREATE TEMP TABLE t (x INT64); INSERT t VALUES (4); SELECT x FROM t") == {4}


def test_a_function_reads_its_own_projects_tables_whoever_calls_it(sql):
    here, there = sql.dataset, f"elsewhere.{sql.dataset}"
    sql(
        f"""CREATE SCHEMA {there}; CREATE TABLE {there}.t AS SELECT 'there' AS place;
        CREATE TABLE t AS SELECT 'here' AS place;
        CREATE FUNCTION {here}.place() AS ((SELECT place FROM {here}.t))"""
    )
    both = f"SELECT keyaki.{here}.place(), place FROM {here}.t"
    assert sql(both, project="elsewhere") == [["here", "there"]]
