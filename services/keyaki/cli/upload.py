"""Sends local files as one load job, so that all of them are loaded or none."""

import json
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)

from keyaki.cli.client import Client, Json
from keyaki.cli.display import notes

_CHUNK = 1 << 20


def upload(client: Client, job: Json, files: Sequence[Path]) -> Json:
    """The job as the cluster accepted it, which is before it has run."""
    boundary = secrets.token_hex(24)
    progress = Progress(
        TextColumn("Uploading"),
        BarColumn(),
        DownloadColumn(binary_units=True),
        TransferSpeedColumn(),
        TimeRemainingColumn(),
        console=notes,
        transient=True,
        disable=not notes.is_terminal,
    )
    task = progress.add_task("", total=sum(file.stat().st_size for file in files) or None)

    def body() -> Iterator[bytes]:
        yield f"--{boundary}\r\nContent-Type: application/json\r\n\r\n{json.dumps(job)}".encode()
        for file in files:
            name = quote(str(file), safe="", errors="replace")
            yield (
                f"\r\n--{boundary}\r\nContent-Type: application/octet-stream\r\n"
                f"Content-Disposition: attachment; filename*=UTF-8''{name}\r\n\r\n"
            ).encode()
            with file.open("rb") as source:
                while chunk := source.read(_CHUNK):
                    yield chunk
                    progress.advance(task, len(chunk))
        yield f"\r\n--{boundary}--\r\n".encode()

    with progress:
        return client.send(
            "POST",
            f"/upload{client.path('jobs')}?uploadType=multipart",
            body(),
            {"Content-Type": f"multipart/related; boundary={boundary}"},
        )
