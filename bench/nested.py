"""Subqueries over each event's parameters, against the same work written as DuckDB's lambdas."""

from functools import partial

import duckdb
import pyarrow.parquet as pq

from bench.workbench import Workbench, check, median_seconds
from keyaki.cli.demo.events import generate
from tests.support.tpch import same_rows

ROWS = 3_000_000

_QUERIES = {
    "one parameter": "SELECT SUM({time}) FROM events",
    "grouped by one": "SELECT {page} AS page, COUNT(*), AVG({time}) FROM events"
    " GROUP BY 1 ORDER BY 1 NULLS FIRST",
    "filtered by one": "SELECT event_name, COUNT(*) FROM events WHERE {campaign} = 'partner'"
    " GROUP BY 1 ORDER BY 1",
}
_PARAMETERS = {
    "time": ("engagement_time_msec", "int_value"),
    "page": ("page_location", "string_value"),
    "campaign": ("campaign", "string_value"),
}
_SUBQUERY = "(SELECT p.value.{1} FROM UNNEST(params) p WHERE p.key = '{0}')"
_LAMBDA = "list_filter(params, lambda p: p.key = '{0}')[1].value.{1}"


def run(bench: Workbench) -> None:
    ours = theirs = 0.0
    with bench.scratch() as folder, bench.cluster() as cluster:
        source = folder / "events.parquet"
        pq.write_table(generate(ROWS)["events"], source, 122_880, compression="zstd")
        check(cluster.cli("load", "web.events", source).returncode == 0, "the load")
        peer = duckdb.connect()
        peer.read_parquet(str(source)).create_view("events")
        for name, query in _QUERIES.items():
            ask = partial(cluster.rows, _spelled(query, _SUBQUERY), dataset="web")
            ask_peer = partial(lambda sql: peer.sql(sql).fetchall(), _spelled(query, _LAMBDA))
            check(same_rows(ask(), ask_peer()), name)
            own, other = median_seconds(ask), median_seconds(ask_peer)
            print(f"{name}: Keyaki {own:.3f} s, DuckDB {other:.3f} s")
            ours, theirs = ours + own, theirs + other
    bench.at_most("Nested events, over DuckDB's lambdas", ours / theirs, 1.5, "x")


def _spelled(query: str, form: str) -> str:
    return query.format(**{name: form.format(*parts) for name, parts in _PARAMETERS.items()})
