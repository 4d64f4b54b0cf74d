from concurrent.futures import ThreadPoolExecutor

from tests.support.cluster import QueryFailed


def together(*works):
    with ThreadPoolExecutor(len(works)) as pool:
        return [future.result() for future in [pool.submit(work) for work in works]]


def test_racing_merges_insert_a_key_once_and_lose_no_update(sql):
    sql("CREATE TABLE counter (k STRING, n INT64)")
    merge = """MERGE counter USING (SELECT 'a' AS key) ON k = key
               WHEN MATCHED THEN UPDATE SET n = n + 1
               WHEN NOT MATCHED THEN INSERT VALUES (key, 1)"""
    assert together(*[lambda: sql.affected(merge)] * 8) == [1] * 8
    assert sql("SELECT k, n FROM counter") == [["a", 8]]


def test_dml_racing_streaming_loses_and_doubles_nothing(sql):
    sql("CREATE TABLE t (id INT64, n INT64)")

    def stream():
        for batch in range(30):
            rows = [{"id": 10 * batch + i, "n": 0} for i in range(10)]
            assert sql.cluster.bigquery.insert_rows_json(sql.id("t"), rows) == []

    def repeat(statement):
        return lambda: sum(sql.affected(statement) for _ in range(5))

    _, updated, deleted = together(
        stream,
        repeat("UPDATE t SET n = n + 1 WHERE MOD(id, 2) = 0"),
        repeat("DELETE t WHERE id IN (SELECT id FROM t WHERE MOD(id, 2) = 1)"),
    )
    left = 300 - deleted
    assert sql("SELECT COUNT(*), COUNT(DISTINCT id), SUM(n) FROM t") == [[left, left, updated]]


def test_racing_alterations_and_inserts_are_all_kept(sql):
    sql("CREATE TABLE t (id INT64)")
    adds = [f"ALTER TABLE t ADD COLUMN c{i} INT64" for i in range(3)]
    inserts = [f"INSERT t (id) VALUES ({i})" for i in range(3)]
    together(*(lambda text=text: sql(text) for text in adds + inserts))
    assert sql("SELECT id, COALESCE(c0, c1, c2) FROM t ORDER BY id") == [
        [i, None] for i in range(3)
    ]


def test_a_change_of_type_loses_no_row_that_is_streamed_meanwhile(sql):
    sql("CREATE TABLE t AS SELECT 0 AS n")
    alter = "ALTER TABLE t ALTER COLUMN n SET DATA TYPE NUMERIC"

    def stream():
        for n in range(1, 41):
            assert sql.cluster.bigquery.insert_rows_json(sql.id("t"), [{"n": n}]) == []

    def retype():
        try:
            sql(alter)
        except QueryFailed as error:
            assert "changed nothing" in error.message

    together(stream, retype)
    sql(alter)
    assert sql("SELECT COUNT(*), SUM(n) FROM t") == [[41, "820"]]
