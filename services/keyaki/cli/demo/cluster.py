"""A `keyaki up` on a temporary folder, for as long as the demo lasts."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from keyaki.cli.client import Client
from keyaki.cli.display import notes

_START_SECONDS = 120
_LOG_LINES = 20


@contextmanager
def temporary_cluster(port: int, token: str, leaves: int) -> Iterator[Client]:
    with tempfile.TemporaryDirectory(prefix="keyaki-demo-") as folder:
        log = Path(folder, "log")
        options = [f"--data={folder}/data", f"--port={port}", f"--leaves={leaves}"]
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "keyaki.cli", "up", *options],
                env=os.environ | {"KEYAKI_TOKEN": token},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            client = Client(f"http://127.0.0.1:{port}", token)
            with notes.status("Starting the cluster"):
                _wait_until_ready(client, process, log)
            yield client
        finally:
            process.send_signal(signal.SIGTERM)
            process.wait()


def _wait_until_ready(client: Client, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(click.ClickException):
            return client.check_ready()
        time.sleep(0.2)
    last_lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
    raise click.ClickException("\n".join(["The cluster did not start:", *last_lines]))
