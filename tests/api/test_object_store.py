"""Job records, results and uploads when the warehouse is in S3."""

import io

import pytest
from google.api_core.exceptions import Conflict
from google.cloud.bigquery import LoadJobConfig

from tests.api.samples import numbers, values


def test_jobs_results_and_uploads_outlive_the_root(start_cluster, s3):
    bucket = s3.bucket()
    cluster = start_cluster(leaves=1, data=f"s3://{bucket}/warehouse", env=s3.environment)
    client, table = cluster.bigquery, f"{cluster.dataset()}.t"
    config = LoadJobConfig(source_format="NEWLINE_DELIMITED_JSON", autodetect=True)
    for size in None, 9:  # Resumable, then multipart.
        file = io.BytesIO(b'{"n": 1}\n')
        client.load_table_from_file(file, table, size=size, job_config=config).result()
    script = client.query(f"SELECT SUM(n) FROM {table}; SELECT 'last'")
    large = client.query(f"SELECT n, FORMAT('%050d', n) FROM ({numbers(1_000_000)}) ORDER BY n")
    script.result(), large.result(max_results=0)

    cluster.restart("root")

    assert [values(child.result()) for child in client.list_jobs(parent_job=script)] == [
        [("last",)],
        [(2,)],
    ]
    tail = client.get_job(large.job_id).result(start_index=999_998, max_results=2)
    assert [row.n for row in tail] == [999_999, 1_000_000]
    assert cluster.rows(f"SELECT MAX(n) FROM `{large.destination}`") == [[1_000_000]]
    with pytest.raises(Conflict):
        client.query("SELECT 1", job_id=script.job_id, job_retry=None)
    keys = [found["Key"] for found in s3.client.list_objects_v2(Bucket=bucket)["Contents"]]
    assert any("/results/" in key and key.endswith(".parquet") for key in keys)
    assert not any("/data-" in key for key in keys)
