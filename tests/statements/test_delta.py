from datetime import datetime
from decimal import Decimal

from deltalake import DeltaTable

from tests.support.cluster import wait_until

BATCHES = 12


def test_deltalake_alone_reads_a_table_that_was_streamed_updated_and_compacted(sql):
    sql("""CREATE TABLE t (id INT64, seen DATETIME, price NUMERIC,
                           items ARRAY<STRUCT<name STRING>>) CLUSTER BY id""")

    def storage():
        return sql.cluster.api("GET", f"datasets/{sql.dataset}/tables/t")["keyaki"]

    def stream(ids):
        for id_ in ids:
            row = {
                "id": id_,
                "seen": "2025-01-02T03:04:05",
                "price": "1.5",
                "items": [{"name": "a"}],
            }
            assert sql.cluster.bigquery.insert_rows_json(sql.id("t"), [row]) == []

    stream(range(3))
    sql("UPDATE t SET price = price * 3 WHERE id = 1; DELETE t WHERE id = 0")
    stream(range(3, BATCHES))
    wait_until(lambda: storage()["shards"] < BATCHES / 2, what="compaction")

    rows = DeltaTable(storage()["location"]).to_pyarrow_table().sort_by("id").to_pylist()
    assert rows == [
        {
            "id": id_,
            "seen": datetime(2025, 1, 2, 3, 4, 5),
            "price": Decimal("4.5" if id_ == 1 else "1.5"),
            "items": [{"name": "a"}],
        }
        for id_ in range(1, BATCHES)
    ]
