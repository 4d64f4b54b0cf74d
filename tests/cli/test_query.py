import csv
import io
import json
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

AWKWARD = r"""
SELECT 9007199254740993 AS big, NUMERIC '0.1' AS exact, CAST('inf' AS FLOAT64) AS far,
  'a,"b"\n欅' AS text, CAST(NULL AS STRING) AS nothing, TRUE AS yes,
  TIMESTAMP '1969-12-31 23:59:59.5+00' AS moment, [STRUCT(1 AS n, ['x'] AS tags)] AS nested
"""
NUMBERS = "SELECT n FROM UNNEST(GENERATE_ARRAY(1, {})) n ORDER BY n"


def test_a_table_shows_values_as_text(keyaki):
    sql = r"SELECT '[red]:smile:\x1b[2J' AS text, NULL AS nothing, [1, 2] AS list"
    header, _, row = keyaki("query", sql).stdout.splitlines()
    assert header.split() == ["text", "nothing", "list"]
    assert row.split() == [r"[red]:smile:\x1b[2J", "NULL", "[1,", "2]"]


def test_a_table_says_how_many_rows_it_leaves_out(keyaki):
    lines = keyaki("query", "-n", "2", NUMBERS.format(5)).stdout.splitlines()
    assert [line.strip() for line in lines[2:]] == ["1", "2", "... and 3 more rows"]


def test_json_keeps_types_and_digits(keyaki):
    assert json.loads(keyaki("query", "-f", "json", AWKWARD).stdout) == [
        {
            "big": 9007199254740993,
            "exact": "0.1",
            "far": "Infinity",
            "text": 'a,"b"\n欅',
            "nothing": None,
            "yes": True,
            "moment": "1969-12-31 23:59:59.500000 UTC",
            "nested": [{"n": 1, "tags": ["x"]}],
        }
    ]
    assert json.loads(keyaki("query", "-f", "json", NUMBERS.format(0)).stdout) == []


def test_csv_is_quoted(keyaki):
    (row,) = csv.DictReader(io.StringIO(keyaki("query", "-f", "csv", AWKWARD).stdout))
    assert (row["big"], row["text"], row["nothing"]) == ("9007199254740993", 'a,"b"\n欅', "")


def test_parquet_keeps_types(keyaki):
    keyaki("query", "-o", "out.parquet", AWKWARD)
    (row,) = pq.read_table("out.parquet").to_pylist()
    assert row["exact"] == Decimal("0.1")
    assert row["moment"] == datetime(1969, 12, 31, 23, 59, 59, 500000, UTC)
    assert row["nested"] == [{"n": 1, "tags": ["x"]}]


def test_files_get_every_page(keyaki):
    keyaki("query", "-o", "out.jsonl", NUMBERS.format(120_000))
    lines = Path("out.jsonl").read_text().splitlines()
    assert lines == [f'{{"n": {n}}}' for n in range(1, 120_001)]


@pytest.mark.parametrize("sql", ["SELECT 1 / 0", "SELECT INTERVAL 1 DAY AS span"])
def test_a_failure_leaves_the_output_file_alone(keyaki, sql):
    Path("out.parquet").write_text("precious")
    keyaki("query", "-o", "out.parquet", sql, code=1)
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"out.parquet": "precious"}


def test_parameters(keyaki):
    named = ["-p", "s=it's a=b", "-p", "n:int64=7", "-p", "l:ARRAY<INT64>=[1,2]", "-p", "d:DATE"]
    answer = keyaki("query", "-f", "jsonl", *named, "SELECT @s s, @n + 1 n, @l l, @d d").stdout
    assert json.loads(answer) == {"s": "it's a=b", "n": 8, "l": [1, 2], "d": None}
    answer = keyaki(
        "query", "-f", "jsonl", "-p", ":BOOL=true", "-p", "=x", "SELECT ? a, ? b"
    ).stdout
    assert json.loads(answer) == {"a": True, "b": "x"}


def test_sql_from_a_file_saved_on_windows(keyaki):
    saved = "\ufeffSELECT 'é' AS a\r\n".encode()
    assert keyaki("query", "-f", "csv", stdin=saved).stdout == "a\né\n"
    assert "UTF-8" in keyaki("query", stdin="SELECT 1".encode("utf-16"), code=2).stderr


def test_sql_may_open_with_a_comment(keyaki):
    assert keyaki("query", "--Q1\nSELECT 1 AS a", "--format=csv").stdout == "a\n1\n"


def test_an_error_points_at_its_place(keyaki):
    lines = keyaki("query", "SELECT 1,\n  nonsense", code=1).stderr.splitlines()
    assert lines[0].endswith("nonsense at [2:3]")
    assert lines[-2:] == ["    nonsense", "    ^"]


def test_cost_control_and_stages(keyaki, cluster, dataset):
    cluster.load(f"{dataset}.t", pa.table({"n": range(1000)}))
    total = ["query", "-d", dataset, "SELECT SUM(n) FROM t"]
    expected = cluster.query(total[-1], dataset=dataset)["stats"]["bytes_scanned"]
    assert f"({expected} bytes)" in keyaki(*total, "--dry-run").stdout
    keyaki(*total, "--no-cache", "--max-bytes", "1", code=1)
    result = keyaki(*total, "--no-cache", "--stages")
    assert result.stdout.split()[-1] == "499500"
    assert "gather" in result.stderr
    assert "from the cache" in [keyaki(*total, "--stages").stderr for _ in range(2)][1]
    plan = keyaki("query", f"EXPLAIN ANALYZE SELECT SUM(n) FROM {dataset}.t").stdout
    assert plan.startswith("Stage ") and "slot ms" in plan


def test_statements_say_what_they_did(keyaki, dataset):
    created = keyaki("query", f"CREATE TABLE {dataset}.t (n INT64)")
    assert (created.stdout, created.stderr.split(" in ")[0]) == ("", "CREATE TABLE done")
    assert "2 rows affected" in keyaki("query", f"INSERT {dataset}.t VALUES (1), (2)").stderr
