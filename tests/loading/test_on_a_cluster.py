"""Loads and streaming through the real services, checked with SQL."""

import io
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from google.api_core.exceptions import BadRequest
from google.cloud import bigquery

from tests.support.cluster import wait_until


def storage(cluster, dataset, table):
    return cluster.api("GET", f"datasets/{dataset}/tables/{table}")["keyaki"]


def test_deltalake_reads_a_table_that_was_streamed_to_updated_and_compacted(cluster, dataset):
    cluster.query(
        f"""CREATE TABLE {dataset}.t (id INT64, price NUMERIC DEFAULT 1.5,
        params ARRAY<STRUCT<key STRING, n INT64>>)"""
    )

    def stream(n):
        rows = [{"insertId": str(n), "json": {"id": n, "params": [{"key": "k", "n": n}]}}]
        return cluster.api("POST", f"datasets/{dataset}/tables/t/insertAll", json={"rows": rows})

    with ThreadPoolExecutor(2) as threads:
        replies = threads.map(stream, [*range(30), *range(30)])
        assert not any(reply.get("insertErrors") for reply in replies)
    cluster.query(f"UPDATE {dataset}.t SET price = NUMERIC '1e20' WHERE id = 7")
    wait_until(lambda: storage(cluster, dataset, "t")["shards"] < 12, what="compaction")
    sql = (
        f"SELECT COUNT(*), SUM(p.n), CAST(SUM(price) AS STRING) FROM {dataset}.t, UNNEST(params) p"
    )
    assert cluster.rows(sql) == [[30, 435, "100000000000000000043.5"]]
    rows = DeltaTable(storage(cluster, dataset, "t")["location"]).to_pyarrow_table(
        engine="datafusion"
    )
    assert sorted(rows["id"].to_pylist()) == list(range(30))
    assert sum(rows["price"].to_pylist()) == Decimal("100000000000000000043.5")


def test_clustering_lets_a_filter_skip_most_shards(cluster, dataset):
    keys = np.random.default_rng(1).permutation(150_000)
    cluster.load(f"{dataset}.t", pa.table({"key": keys}), clustering={"fields": ["key"]})
    answer = cluster.query(f"SELECT key FROM {dataset}.t WHERE key = 77777")
    assert answer["rows"] == [[77777]]
    assert answer["stats"]["bytes_scanned"] == keys.nbytes // 8


def test_a_slots_error_reaches_the_client_with_its_place(cluster, dataset):
    schema = [bigquery.SchemaField("id", "INT64")]
    job = cluster.bigquery.load_table_from_file(
        io.BytesIO(b"1\nx\n"), f"{dataset}.t", job_config=bigquery.LoadJobConfig(schema=schema)
    )
    with pytest.raises(BadRequest, match=r"line 2, column 1 \(id\): Cannot read 'x'"):
        job.result()
