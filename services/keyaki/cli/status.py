"""`keyaki status`."""

import json

import click

from keyaki.cli.client import Client, Json
from keyaki.cli.display import counted, facts, out, size, table


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the status as the API gives it.")
def status(as_json: bool) -> None:
    """Show the cluster's mixers, leaves and work."""
    client = Client.from_environment()
    cluster = client.get("/cluster")
    if as_json:
        click.echo(json.dumps(cluster, indent=2))
        return
    tree, cache = cluster["tree"], cluster["result_cache"]
    summary = {
        "Root": f"{client.url}, Keyaki {cluster['version']}",
        "Signed in as": f"{cluster['user']} ({cluster['role']})",
        "Work": f"{tree['running']} running, {tree['queued']} queued",
        "Result cache": (
            f"{counted(cache['entries'], 'result')}, {_share(cache['bytes'], cache['capacity'])}"
        ),
    }
    rows = [_member_row(member) for member in [*tree["mixers"], *tree["leaves"]]]
    headers = ["role", "address", "busy slots", "memory", "shard cache", ""]
    out.print(facts(summary), "", table(headers, rows, right=headers[2:]))


def _member_row(member: Json) -> list[str]:
    return [
        member["role"],
        member["address"],
        f"{member['busy_slots']} of {member['slots']}",
        _share(member["used_memory"], member["memory"]),
        _share(member["cache_bytes"], member["cache_size"]) if member["cache_size"] else "none",
        "draining" if member["draining"] else "",
    ]


def _share(used: int, capacity: int) -> str:
    return f"{size(used)} of {size(capacity)}"
