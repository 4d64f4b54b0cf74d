"""An object store under an S3 prefix. The AWS_* variables give credentials and the endpoint."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import IO, Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from keyaki.core.errors import KeyakiError, NotFound, Reason, Unavailable
from keyaki.core.store import ObjectStore, StoredObject

_MAX_KEYS_IN_A_DELETE = 1000


class S3Store(ObjectStore):
    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        self._bucket, _, prefix = self.location.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._s3 = _client(os.environ.get("AWS_ENDPOINT_URL"))

    def get(self, key: str) -> bytes:
        with self._request(key) as where:
            return bytes(self._s3.get_object(**where)["Body"].read())

    def read(self, key: str, start: int, length: int) -> bytes:
        if length <= 0:
            return b""
        with self._request(key) as where:
            reply = self._s3.get_object(**where, Range=f"bytes={start}-{start + length - 1}")
            return bytes(reply["Body"].read())

    def size(self, key: str) -> int:
        with self._request(key) as where:
            return int(self._s3.head_object(**where)["ContentLength"])

    def put(self, key: str, data: bytes | memoryview) -> None:
        with self._request(key) as where:
            self._s3.put_object(**where, Body=bytes(data))

    def create(self, key: str, data: bytes) -> bool:
        with self._request(key) as where:
            try:
                self._s3.put_object(**where, Body=data, IfNoneMatch="*")
            except ClientError as error:
                if _status(error) != 412:
                    raise
                # When a reply is lost boto3 sends the PUT again, and it meets its own object.
                return self.get(key) == data
        return True

    def upload(self, key: str, file: IO[bytes]) -> None:
        file.seek(0)
        with self._request(key) as where:
            self._s3.upload_fileobj(file, **where)

    def copy(self, source: str, key: str) -> None:
        with self._request(source) as where:
            self._s3.copy_object(CopySource=where, Bucket=self._bucket, Key=self._prefix + key)

    def list(self, prefix: str, start_after: str = "") -> Iterator[StoredObject]:
        with self._request(prefix) as where:
            after = {"StartAfter": self._prefix + start_after} if start_after else {}
            pages = self._s3.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=where["Key"], **after):
                for found in page.get("Contents", ()):
                    modified_ms = int(found["LastModified"].timestamp() * 1000)
                    yield StoredObject(
                        found["Key"][len(self._prefix) :], found["Size"], modified_ms
                    )

    def folders(self, prefix: str) -> Iterator[str]:
        with self._request(prefix) as where:
            pages = self._s3.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=where["Key"], Delimiter="/"):
                for found in page.get("CommonPrefixes", ()):
                    yield found["Prefix"][len(self._prefix) :]

    def delete(self, keys: Iterable[str]) -> None:
        objects = ({"Key": self._prefix + key} for key in keys)
        while batch := [*islice(objects, _MAX_KEYS_IN_A_DELETE)]:
            with self._request(""):
                reply = self._s3.delete_objects(Bucket=self._bucket, Delete={"Objects": batch})
            if errors := reply.get("Errors"):
                raise Unavailable(f"S3 did not delete {errors[0]['Key']}: {errors[0]['Code']}")

    @contextmanager
    def _request(self, key: str) -> Iterator[dict[str, str]]:
        """Names the object, and translates failures. S3's own text may quote a credential."""
        url = f"{self.location}/{key}"
        try:
            yield {"Bucket": self._bucket, "Key": self._prefix + key}
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if code == "NoSuchBucket":
                raise KeyakiError(f"The bucket {self._bucket} does not exist") from None
            if _status(error) == 404:
                raise NotFound(f"Not found: Object {url}") from None
            if _status(error) == 403:
                message = f"S3 denied access to {url}: {code}"
                raise KeyakiError(message, reason=Reason.ACCESS_DENIED) from None
            raise Unavailable(f"S3 failed on {url}: {code}") from None
        except NoCredentialsError:
            raise KeyakiError(
                "S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            ) from None
        except (BotoCoreError, Boto3Error) as error:
            raise Unavailable(f"S3 did not answer for {url}: {type(error).__name__}") from None


@cache
def _client(endpoint: str | None) -> Any:
    config = Config(
        connect_timeout=3,
        read_timeout=20,
        retries={"mode": "standard", "max_attempts": 3},
        max_pool_connections=64,
        # Not every S3 implementation has the newer checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return boto3.Session().client("s3", endpoint_url=endpoint, config=config)


def _status(error: ClientError) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])
