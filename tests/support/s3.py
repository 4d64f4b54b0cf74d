"""An S3 server on loopback: MinIO if it is on PATH, and otherwise moto's."""

import os
import secrets
import shutil
import subprocess
import sys
import uuid
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from keyaki.cli.up_supervisor import free_ports
from tests.support.cluster import clean_environment, wait_until


class S3Server:
    """Give `environment` to whatever should use it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.port = next(free_ports())
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "keyaki-tests",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        self._process = None

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        minio_settings = {
            "MINIO_ROOT_USER": self.environment["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.environment["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        with (self.folder / "s3.log").open("ab") as log:
            self._process = subprocess.Popen(
                self._command(),
                env=clean_environment() | minio_settings,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            wait_until(self._answers, 180, "the S3 server")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    @cached_property
    def client(self):
        return boto3.client(
            "s3",
            endpoint_url=self.url,
            aws_access_key_id=self.environment["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.environment["AWS_SECRET_ACCESS_KEY"],
            region_name=self.environment["AWS_DEFAULT_REGION"],
            config=Config(retries={"max_attempts": 0}, proxies={}),
        )

    def bucket(self):
        """Creates a bucket that no other test has, and returns its name."""
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        return name

    def _command(self):
        if minio := shutil.which("minio"):
            listen = ["--address", f"127.0.0.1:{self.port}", "--certs-dir", self.folder / "certs"]
            return [minio, "server", "--quiet", *listen, self.folder / "objects"]
        return [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={self.port}"]

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "s3.log").read_text()[-4000:]
        with suppress(BotoCoreError, ClientError):
            return self.client.list_buckets()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server
