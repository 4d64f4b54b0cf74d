"""`keyaki demo`."""

import os
import secrets
import signal
from contextlib import suppress

import click

from keyaki.cli.client import Client
from keyaki.cli.demo.cluster import temporary_cluster
from keyaki.cli.display import counted, out
from keyaki.cli.token import issue_token, token_file
from keyaki.cli.up_supervisor import free_ports, is_free

_DEFAULT_PORT = 9050


@click.command()
@click.option("--exit", "exits", is_flag=True, help="Stop after the queries.")
@click.option("--port", type=click.IntRange(1, 65535), help="9050 by default, if it is free.")
@click.option("--leaves", type=click.IntRange(1), default=2, show_default=True, help="How many.")
@click.option(
    "--events",
    type=click.IntRange(1000, 20_000_000),
    default=1_000_000,
    show_default=True,
    help="How many to generate.",
)
def demo(exits: bool, port: int | None, leaves: int, events: int) -> None:
    """Start a cluster with sample data, and take a tour.

    It generates a shop's web events, runs three queries and shows how each was distributed. Then
    it keeps running, with its console, until Ctrl-C. The data is deleted at the end.
    """
    from keyaki.cli.demo import tour  # It needs Arrow, which `keyaki --help` should not wait for.

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    port = port or (_DEFAULT_PORT if is_free(_DEFAULT_PORT) and not exits else next(free_ports()))
    token = secrets.token_urlsafe() if exits else issue_token(port)
    with temporary_cluster(port, token, leaves) as client:
        out.print(f"Started a root, a mixer, a gateway and {counted(leaves, 'leaf', 'leaves')}.")
        tour.load_tables(client, events)
        tour.run_queries(client)
        if not exits:
            with suppress(KeyboardInterrupt):
                _invite(client, port, token)
                signal.pause()


def _invite(client: Client, port: int, token: str) -> None:
    link = f"{client.url}/console/"
    if os.environ.get("KEYAKI_TOKEN"):
        link += "  (sign in with KEYAKI_TOKEN)"
    elif out.is_terminal:
        link += f"#token={token}"
    else:  # The output may be kept in a log.
        link += f"  (sign in with the token in {token_file(port)})"
    environment = "" if port == _DEFAULT_PORT else f"KEYAKI_URL={client.url} "
    out.print("\nThe cluster is running. Ctrl-C stops it.", style="bold")
    out.print(f"  Console  {link}\n  Shell    {environment}keyaki shell -d demo", soft_wrap=True)
