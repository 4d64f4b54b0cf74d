import json

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tests.support.cluster import Cluster

TOKENS = [
    {"name": "dashboard", "token": "secret-of-dashboard", "datasets": ["web"]},
    {"name": "ingest", "token": "secret-of-ingest", "role": "write", "datasets": ["web"]},
    {"name": "analyst", "token": "secret-of-analyst", "datasets": ["*"]},
]


@pytest.fixture
def client(cluster):
    return cluster.bigquery


@pytest.fixture(scope="session")
def s3():
    """A client of a local stand-in for S3, which has the bucket "exchange"."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    client = boto3.client(
        "s3",
        endpoint_url=f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        aws_access_key_id="test",
        aws_secret_access_key="secret-of-s3",
        region_name="us-east-1",
    )
    client.create_bucket(Bucket="exchange")
    yield client
    server.stop()


@pytest.fixture(scope="session")
def guarded(tmp_path_factory, s3):
    """A cluster with named tokens, low limits and an allowed prefix. Tests may restart its root."""
    environment = {
        "AWS_ENDPOINT_URL": s3.meta.endpoint_url,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "secret-of-s3",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    with Cluster(
        tmp_path_factory.mktemp("guarded"),
        leaves=1,
        env=environment,
        tokens=json.dumps(TOKENS),
        load_uri_prefixes="s3://exchange/open/",
        maximum_bytes_billed="1MB",
        max_upload_size="2MB",
    ) as running:
        yield running
