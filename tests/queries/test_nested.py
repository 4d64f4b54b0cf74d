"""Queries over arrays and structs give the answer of their definition, however they are spread.

KEYAKI_SEEDS=0:5000 tries other seeds than the usual ones.
"""

import os

import pytest

from tests.plan.matrix import MATRIX, unordered
from tests.queries import nested
from tests.queries.reference import Reference, plain
from tests.support.local import LocalWarehouse

SEEDS = range(*map(int, os.environ.get("KEYAKI_SEEDS", "0:40").split(":")))

# Only some fields are read, or an expression would fail on rows that do not reach it.
WRITTEN = [
    """SELECT x.s, x.v.t FROM (
        SELECT item x FROM a WHERE item.n > 1 UNION ALL SELECT NULL
        UNION ALL SELECT i FROM b, b.items i WHERE i.j IS NULL)""",
    """SELECT x.p FROM (
        SELECT STRUCT(k AS p, id AS q) x FROM a UNION ALL SELECT STRUCT(id AS q, k AS p) FROM b)""",
    """WITH w AS (SELECT a.item, b.items FROM a JOIN b USING (k))
    SELECT x.item.n, y.item.s, i.v.t FROM w x JOIN w y ON x.item.v.n = y.item.n, y.items i""",
    "SELECT (SELECT item FROM b WHERE b.id = a.id).v.t, item.v IS NULL FROM a",
    "SELECT i.s, id FROM a LEFT JOIN UNNEST((SELECT items FROM b WHERE b.id = a.k)) i ON i.n > 0",
    "SELECT v.n FROM (SELECT item.v FROM a EXCEPT DISTINCT SELECT i.v FROM b, b.items i)",
    "SELECT item.v IN (SELECT item.v FROM b), item.v NOT IN (SELECT v FROM a.items) FROM a",
    "SELECT id FROM a LEFT JOIN b USING (id) WHERE (SELECT COUNT(*) FROM b.xs) = 0",
    "SELECT id FROM a WHERE ARRAY_LENGTH(xs) = 1 AND (SELECT x FROM a.xs x) > 0",
    "SELECT (SELECT COUNT(*) FROM a.xs x WHERE x > 0 AND DIV(6, x) > 2) FROM a",
    "SELECT COUNT(*) OVER (PARTITION BY (SELECT x FROM a.xs x WITH OFFSET o WHERE o = 1)) FROM a",
    "SELECT IF(id > 0, (SELECT SUM(DIV(x, id)) FROM a.items i, i.xs x), 0) FROM a",
    """SELECT (
        SELECT ARRAY_AGG((SELECT COUNT(*) FROM a WHERE id < x) ORDER BY x LIMIT 2) FROM b.xs x)
    FROM b""",
]


@pytest.fixture(scope="module", params=["TIME", "INTERVAL"])
def check(request, tmp_path_factory):
    warehouse, rows = LocalWarehouse(tmp_path_factory.mktemp("nested")), {}
    fields = nested.fields(request.param)
    for name, shards in nested.tables(fields).items():
        warehouse.add(name, fields, shards)
        stored = [plain(row) for shard in shards for row in shard.to_pylist()]
        rows[warehouse.tables[name].table.id] = stored

    def check_query(sql, number):
        expected = unordered(Reference(rows).answer(warehouse.bind(sql)))
        leaves, strategy = list(MATRIX.values())[number % len(MATRIX)]
        assert unordered(map(plain, warehouse.query(sql, leaves, strategy).rows)) == expected, sql

    return check_query


@pytest.mark.parametrize("number", range(len(WRITTEN)))
def test_written_queries(check, number):
    check(WRITTEN[number], number)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_queries(check, seed):
    check(nested.QueryGenerator(seed).query(), seed)
