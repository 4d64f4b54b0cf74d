import gzip
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = [[1, "ash"], [2, "欅"]]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("t.csv", "id,name\n1,ash\n2,欅\n", []),
        ("T.CSV", "\ufeffid;name\r\n1;ash\r\n2;欅\r\n", []),
        ("t.tsv.gz", "id\tname\n1\tash\n2\t欅\n", []),
        ("t.txt", "1,ash\n2,欅", ["-f", "csv", "--no-header", "--schema", "id:INT64,name:STRING"]),
        ("t.csv", "id,name\n1,ash\n2,欅\n", ["--schema", "id:INT64, name:STRING"]),
        ("t.jsonl.gz", '{"id": 1, "name": "ash"}\n{"name": "欅", "id": 2}\n', []),
    ],
)
def test_text_files(keyaki, cluster, dataset, name, content, options):
    Path(name).write_bytes(gzip.compress(content.encode()) if ".gz" in name else content.encode())
    assert "Loaded 2 rows" in keyaki("load", f"{dataset}.t", name, *options).stdout
    assert cluster.rows(f"SELECT id, name FROM {dataset}.t ORDER BY id") == ROWS


def test_parquet_creates_the_dataset_then_appends_or_replaces(keyaki, cluster, dataset):
    table = f"{dataset}_new.t"
    for part in (1, 2):
        pq.write_table(pa.table({"n": [part], "tags": [["a"]]}), f"{part}.parquet")
    keyaki("load", table, "1.parquet", "2.parquet")
    keyaki("load", table, "2.parquet")
    assert cluster.rows(f"SELECT n FROM {table} ORDER BY n") == [[1], [2], [2]]
    keyaki("load", table, "1.parquet", "--replace")
    assert cluster.rows(f"SELECT * FROM {table}") == [[1, ["a"]]]


def test_a_bad_file_is_named_and_nothing_is_loaded(keyaki, cluster, dataset):
    cluster.query(f"CREATE TABLE {dataset}.t (n INT64)")
    Path("good.csv").write_text("n\n1\n")
    Path("März; 2.csv").write_text("n\n2\nthree\n")
    error = keyaki("load", f"{dataset}.t", "good.csv", "März; 2.csv", code=1).stderr
    assert "März; 2.csv" in error and "line 3" in error
    assert cluster.rows(f"SELECT COUNT(*) FROM {dataset}.t") == [[0]]


def test_a_refusal_is_heard_while_the_file_is_still_being_sent(keyaki, dataset):
    Path("t.csv").write_text("1\n" * 20_000_000)
    assert "WHOLE" in keyaki("load", f"{dataset}.t", "t.csv", "--schema=n:WHOLE", code=1).stderr


def test_new_columns_need_asking_for_and_doubts_are_told(keyaki, cluster, dataset):
    cluster.query(f"CREATE TABLE {dataset}.t (n INT64)")
    Path("t.csv").write_text('n,price\n1,"1,234.50"\n2,3\n')
    assert "--add-columns" in keyaki("load", f"{dataset}.t", "t.csv", code=1).stderr
    keyaki("load", f"{dataset}.t", "t.csv", "--add-columns")
    assert cluster.rows(f"SELECT * FROM {dataset}.t ORDER BY n") == [[1, "1,234.50"], [2, "3"]]
    assert "price is STRING" in keyaki("load", f"{dataset}.fresh", "t.csv").stderr


def test_layout_and_schema_file_reach_the_table(keyaki, dataset):
    Path("schema.json").write_text(
        '[{"name": "day", "type": "DATE", "mode": "REQUIRED"},'
        ' {"name": "page", "type": "RECORD", "fields": [{"name": "views", "type": "INTEGER"}]}]'
    )
    Path("t.json").write_text('{"day": "2026-03-01", "page": {"views": 3}}')
    keyaki("load", f"{dataset}.t", "t.json", "--schema=schema.json", "--partition-by=day")
    assert dataset in keyaki("ls").stdout.split()
    assert keyaki("ls", dataset).stdout.split()[-4:] == ["t", "table", "day", "(day)"]
    shown = " ".join(keyaki("show", f"{dataset}.t").stdout.split())
    assert "Rows 1 " in shown
    assert shown.endswith("day DATE NOT NULL page STRUCT views INT64")
