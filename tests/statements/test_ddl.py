from datetime import UTC, datetime


def test_a_schema_is_created_altered_and_dropped(sql):
    name, client = f"{sql.dataset}_more", sql.cluster.bigquery
    sql(f"CREATE SCHEMA {name} OPTIONS (description = 'one', default_table_expiration_days = 1.5)")
    assert sql.fails(f"CREATE SCHEMA {name}", name).reason == "duplicate"
    assert sql.job(f"CREATE SCHEMA IF NOT EXISTS {name}").ddl_operation_performed == "SKIP"
    sql(f"ALTER SCHEMA {name} SET OPTIONS (description = NULL, labels = [('team', 'web')])")
    found = client.get_dataset(name)
    assert (found.description, found.labels) == (None, {"team": "web"})
    assert found.default_table_expiration_ms == 36 * 3_600_000
    sql(f"CREATE TABLE {name}.t (x INT64)")
    assert client.get_table(f"{name}.t").expires is not None
    assert sql.fails(f"DROP SCHEMA {name}", name).reason == "resourceInUse"
    sql(f"DROP SCHEMA {name} CASCADE")
    assert sql.job(f"DROP SCHEMA IF EXISTS {name}").ddl_operation_performed == "SKIP"


def test_a_table_has_its_layout_and_options_and_its_ddl_makes_it_again(sql):
    sql("""
        CREATE TABLE t (ts TIMESTAMP NOT NULL OPTIONS (description = 'when "it" was'),
                        user STRING(9) DEFAULT 'none', s STRUCT<a NUMERIC(5, 2), b ARRAY<JSON>>)
        PARTITION BY TIMESTAMP_TRUNC(ts, MONTH) CLUSTER BY user
        OPTIONS (description = '''two\nlines''', labels = [('k', 'v')],
                 partition_expiration_days = 7, require_partition_filter = TRUE,
                 expiration_timestamp = TIMESTAMP_ADD(TIMESTAMP '2099-01-01', INTERVAL 1 DAY))""")
    table = sql.table("t")
    partitioning = table.time_partitioning
    assert (partitioning.field, partitioning.type_) == ("ts", "MONTH")
    assert partitioning.expiration_ms == 7 * 86_400_000
    assert (table.clustering_fields, table.require_partition_filter) == (["user"], True)
    assert (table.description, table.labels) == ("two\nlines", {"k": "v"})
    assert table.expires == datetime(2099, 1, 2, tzinfo=UTC)
    [[ddl]] = sql("SELECT ddl FROM INFORMATION_SCHEMA.TABLES")
    sql(f"DROP TABLE t; {ddl}")
    assert sql.table("t").schema == table.schema
    assert sql("SELECT ddl FROM INFORMATION_SCHEMA.TABLES") == [[ddl]]


def test_an_option_is_honoured_or_refused(sql):
    create = "CREATE TABLE t (x INT64) OPTIONS ({})"
    sql.fails(create.format("kms_key_name = 'k'"), "kms_key_name is not supported")
    sql.fails(create.format("expiration_timestamp = '2001-01-01'"), "in the future")
    sql.fails(create.format("description = 1"), "must have type STRING")
    sql.fails(create.format("partition_expiration_days = 1"), "needs partitioning")
    sql.fails(create.format("require_partition_filter = TRUE"), "needs a partitioned table")


def test_replacing_a_table_is_all_or_nothing(sql):
    job = sql.job("CREATE TABLE t AS SELECT 1 AS x")
    assert (job.statement_type, job.destination.table_id) == ("CREATE_TABLE_AS_SELECT", "t")
    assert sql.fails("CREATE TABLE t AS SELECT 2 AS x", "Already Exists").reason == "duplicate"
    sql("CREATE TABLE IF NOT EXISTS t AS SELECT 2 AS x")
    sql.fails("CREATE OR REPLACE TABLE t AS SELECT 1 / (x - 1) AS x FROM t", "(?i)division by zero")
    sql.fails("CREATE OR REPLACE VIEW t AS SELECT 3 AS x", "Cannot replace")
    sql.fails("DROP VIEW t", "is a table")
    job = sql.job("CREATE OR REPLACE TABLE t (y FLOAT64) AS SELECT x + 1 FROM t")
    assert job.ddl_operation_performed == "REPLACE"
    assert sql("SELECT y FROM t") == [[2.0]]


def test_a_column_name_used_again_does_not_bring_back_old_values(sql):
    sql("CREATE TABLE t (a INT64 NOT NULL, b STRING, c INT64); INSERT t VALUES (1, 'old', 3)")
    sql("ALTER TABLE t DROP COLUMN b, DROP COLUMN IF EXISTS nothing")
    sql("ALTER TABLE t ADD COLUMN b STRING, ADD COLUMN IF NOT EXISTS a DATE")
    sql("ALTER TABLE t RENAME COLUMN c TO d")
    sql("ALTER TABLE t ADD COLUMN c INT64")
    sql("ALTER TABLE t ALTER COLUMN a DROP NOT NULL")
    sql("ALTER TABLE t ALTER COLUMN c SET DEFAULT 9")
    sql("ALTER TABLE t RENAME TO u; INSERT u (b) VALUES ('new'); UPDATE u SET d = d + 1 WHERE TRUE")
    sql("CREATE TABLE copied COPY u; CREATE TABLE modelled LIKE u; INSERT modelled (d) VALUES (5)")
    for table in ("u", "copied"):
        found = sql(f"SELECT a, b, c, d FROM {table} ORDER BY a")
        assert found == [[None, "new", 9, None], [1, None, None, 4]]
    assert sql("SELECT c, d FROM modelled") == [[9, 5]]


def test_alterations_that_would_harm_the_rows_are_refused(sql):
    sql("CREATE TABLE t (d DATE, s STRING(5), n INT64) PARTITION BY d")
    sql.fails("ALTER TABLE t DROP COLUMN d", "partitioned or clustered")
    sql.fails("ALTER TABLE t ADD COLUMN x INT64 NOT NULL", "NOT NULL")
    sql.fails("ALTER TABLE t RENAME COLUMN s TO N", "already exists")
    sql.fails("ALTER TABLE t ALTER COLUMN s SET DATA TYPE STRING(2)", "narrowed")
    sql.fails("ALTER TABLE t ALTER COLUMN n SET DATA TYPE STRING", "not supported")
    sql.fails("ALTER TABLE t ALTER COLUMN n SET DEFAULT 'x'", "INT64")
    sql("ALTER TABLE t ALTER COLUMN s SET DATA TYPE STRING; INSERT t (s) VALUES ('longer')")


def test_a_column_takes_a_wider_type(sql):
    sql(
        """CREATE TABLE t (
            d DATE, a INT64 NOT NULL DEFAULT 7, old INT64, s STRUCT<n INT64>, z STRING(5))
        PARTITION BY d OPTIONS (require_partition_filter = TRUE);
        INSERT t VALUES ('2025-03-05', 1, 2, STRUCT(300), 'z');
        ALTER TABLE t RENAME COLUMN old TO b"""
    )
    alter = "ALTER TABLE t ALTER COLUMN"
    sql.fails(f"{alter} s SET DATA TYPE STRUCT<n NUMERIC(2)>", "out of range")
    sql.fails(f"{alter} s SET DATA TYPE STRUCT<other NUMERIC>", "not supported")
    sql.fails(
        f"{alter} a SET DATA TYPE NUMERIC, ALTER COLUMN z SET DATA TYPE STRING(2)", "narrowed"
    )
    sql(f"{alter} a SET DATA TYPE NUMERIC, ALTER COLUMN b SET DATA TYPE FLOAT64")
    sql(f"{alter} s SET DATA TYPE STRUCT<n FLOAT64>; INSERT t (d, b) VALUES ('2025-03-06', 0.5)")
    rows = sql("SELECT a, b, s.n FROM t WHERE d > '2025-01-01' ORDER BY d")
    assert rows == [["1", 2.0, 300.0], ["7", 0.5, None]]
    assert sql.table("t").schema[1].mode == "REQUIRED"
    sql.fails("SELECT a FROM t", "partition")
    sql.fails(f"{alter} b SET DATA TYPE INT64", "not supported")
    sql("ALTER TABLE IF EXISTS missing ALTER COLUMN a SET DATA TYPE NUMERIC")


def test_a_column_added_by_the_api_does_not_show_an_earlier_ones_values(sql):
    sql(
        """CREATE TABLE t AS SELECT 1 AS a, 2 AS b;
        ALTER TABLE t RENAME COLUMN a TO c; ALTER TABLE t DROP COLUMN b"""
    )
    fields = [{"name": name, "type": "INT64"} for name in "abc"]
    sql.cluster.api(
        "PATCH", f"datasets/{sql.dataset}/tables/t", json={"schema": {"fields": fields}}
    )
    assert sql("SELECT a, b, c FROM t") == [[None, None, 1]]


def test_a_view_follows_its_tables_and_means_the_same_everywhere(sql):
    sql("CREATE TABLE t AS SELECT 1 AS x; CREATE VIEW v (y) AS SELECT x * 2 FROM t")
    sql("CREATE VIEW w AS SELECT a.y + b.y AS z FROM v AS a, v AS b; INSERT t VALUES (2)")
    read = f"SELECT SUM(z) FROM {sql.dataset}.w"
    assert sql.cluster.rows(f"CREATE TEMP TABLE t AS SELECT 100 AS x; {read}") == [[24]]
    sql.fails("DELETE v WHERE TRUE", "view")
    sql.fails("CREATE OR REPLACE VIEW v AS SELECT z AS y FROM w", "refers to itself")
    elsewhere = sql.cluster.dataset()
    sql(f"CREATE TABLE {elsewhere}.t (x INT64)")
    sql.fails(f"CREATE VIEW {elsewhere}.v AS SELECT x FROM t", "Qualify")
    sql("ALTER TABLE t RENAME COLUMN x TO other")
    sql.fails(read, "failed to parse view")


def test_functions_are_kept_replaced_and_dropped(sql):
    call = f"SELECT {sql.dataset}.scaled(2)"
    sql("CREATE FUNCTION scaled(x INT64) AS (x * 10)")
    assert sql(call, use_cache=True) == [[20]]
    sql.fails("CREATE FUNCTION scaled(x INT64) AS (x)", "Already Exists")
    sql("CREATE OR REPLACE FUNCTION scaled(x ANY TYPE) RETURNS FLOAT64 AS (x / 4)")
    assert sql(call, use_cache=True) == [[0.5]]
    job = sql.job(f"CREATE TEMP FUNCTION f(x INT64) AS ({sql.dataset}.scaled(x) + 1); SELECT F(4)")
    assert (job.statement_type, next(job.result())[0]) == ("SELECT", 2.0)
    sql("DROP FUNCTION scaled")
    sql.fails(call, "Function not found", use_cache=True)
