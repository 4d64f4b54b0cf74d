"""Waits for the chart's MinIO, and makes the bucket named by the argument."""

import sys
import time

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

s3 = boto3.client("s3", config=Config(connect_timeout=3, retries={"total_max_attempts": 1}))
while True:
    try:
        s3.create_bucket(Bucket=sys.argv[1])
        break
    except s3.exceptions.BucketAlreadyOwnedByYou:
        break
    except (BotoCoreError, ClientError) as error:
        print(f"Waiting for MinIO: {error}")
        time.sleep(1)
