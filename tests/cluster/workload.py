"""Queries over TPC-H whose text means the same to DuckDB, which gives the expected answers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle, takewhile

import duckdb

from tests.cluster.release import PROGRAMS, eventually, run

SMALL_GROUP_BY = """
    SELECT l_returnflag, l_linestatus, COUNT(*), SUM(l_linenumber)
    FROM lineitem GROUP BY 1, 2 ORDER BY 1, 2"""
BROADCAST_JOIN = """
    SELECT n_name, COUNT(*)
    FROM lineitem JOIN supplier ON l_suppkey = s_suppkey JOIN nation ON s_nationkey = n_nationkey
    GROUP BY 1 ORDER BY 1"""
SHUFFLE = """
    SELECT place, COUNT(*), SUM(l_partkey) FROM (
        SELECT l_partkey, ROW_NUMBER() OVER (
            PARTITION BY l_partkey ORDER BY l_orderkey, l_linenumber) AS place
        FROM lineitem)
    GROUP BY 1 ORDER BY 1"""
# It keeps every leaf busy for long enough that kubectl can act in the middle of it.
SLOW = """
    SELECT COUNT(*) FROM lineitem a JOIN lineitem b ON a.l_suppkey = b.l_suppkey
    WHERE MOD(a.l_partkey * b.l_orderkey + a.l_orderkey, 1009) = 0"""


class Tpch:
    def __init__(self, folder):
        run(PROGRAMS / "tpchgen-cli", "parquet", "--scale-factor=0.1", f"--output-dir={folder}")
        self.files = {path.stem: path for path in folder.glob("*.parquet")}
        self._expected = {}

    def check(self, sql, reply):
        if sql not in self._expected:
            with duckdb.connect() as connection:
                for table, path in self.files.items():
                    connection.read_parquet(str(path)).create_view(table)
                self._expected[sql] = [list(row) for row in connection.sql(sql).fetchall()]
        assert reply["rows"] == self._expected[sql]
        return reply

    def ask(self, release, sql):
        return self.check(sql, release.query(sql))

    @contextmanager
    def continuous_queries(self, release):
        """Two clients query throughout the block. No query may fail, or even be retried."""
        stop = threading.Event()

        def client(*queries):
            asked = takewhile(lambda _: not stop.is_set(), cycle(queries))
            return [self.ask(release, sql)["stats"]["attempts"] for sql in asked]

        with ThreadPoolExecutor() as threads:
            clients = [
                threads.submit(client, SHUFFLE),
                threads.submit(client, SMALL_GROUP_BY, BROADCAST_JOIN),
            ]
            try:
                yield
            finally:
                stop.set()
        for finished in clients:
            assert len(finished.result()) > 1
            assert set(finished.result()) == {1}

    @contextmanager
    def slow_query(self, release):
        """The block starts once the query runs, and gets its future. The answer is checked."""
        with ThreadPoolExecutor() as threads:
            reply = threads.submit(release.query, SLOW)
            eventually(lambda: reply.done() or release.tree()["running"], every=0.05)
            yield reply
        self.check(SLOW, reply.result())


def leaves_of(reply):
    """The IP addresses of the leaves that ran a query."""
    addresses = {leaf["leaf"] for stage in reply["stats"]["stages"] for leaf in stage["leaves"]}
    return {address.rpartition(":")[0].partition("://")[2].strip("[]") for address in addresses}


def addresses_of(pods):
    return {pod["status"]["podIP"] for pod in pods}
