"""An aggregate over one row's array runs as list functions, and must agree with GROUP BY."""

import pytest

from tests.plan.matrix import unordered
from tests.support.local import LocalWarehouse

FOR_ANY_TYPE = "MIN(x), MAX(x), COUNT(x), COUNT(DISTINCT x), ARRAY_AGG(o ORDER BY x, o LIMIT 2)"
# Three values of each type, and the aggregates that only some types have.
CASES = {
    "1.5, -7.0, CAST('nan' AS FLOAT64)": "SUM(x), AVG(x), SUM(DISTINCT x)",
    "NUMERIC '1.25', -3, 99": "SUM(x), AVG(x), AVG(DISTINCT x)",
    "9223372036854775807, 3, -5": "SAFE.SUM(x), AVG(x), BIT_XOR(x), BIT_AND(x), BIT_OR(x)",
    "INTERVAL 1 MONTH, INTERVAL -1 DAY, INTERVAL 5 SECOND": "SUM(x), AVG(x)",
    "TRUE, FALSE, TRUE": "LOGICAL_AND(x), LOGICAL_OR(x), COUNTIF(x)",
    "'', 'a', 'B'": "STRING_AGG(x ORDER BY o), STRING_AGG(DISTINCT x, '' ORDER BY x DESC)",
    r"b'', b'\xff', b'a'": "STRING_AGG(x, b'-' ORDER BY o DESC LIMIT 2)",
}
ARRAYS = """(
    SELECT id, ARRAY(SELECT v[SAFE_OFFSET(i)] FROM UNNEST(picks) i) AS xs
    FROM (SELECT [{}] AS v), UNNEST([
        STRUCT([9] AS picks), STRUCT([0, 1, 9, 0]), STRUCT([2, 1, 0])]) WITH OFFSET id)"""


@pytest.mark.parametrize("values", CASES)
def test_a_subquery_over_an_array_agrees_with_group_by(tmp_path, values):
    warehouse, arrays = LocalWarehouse(tmp_path), ARRAYS.format(values)
    calls = [f"{call})" for call in f"{FOR_ANY_TYPE}, {CASES[values]}"[:-1].split("), ")]
    elements = "UNNEST(xs) x WITH OFFSET o"
    subqueries = ", ".join(f"(SELECT {call} FROM {elements})" for call in calls)
    listed = warehouse.query(f"SELECT {subqueries} FROM {arrays}")
    grouped = warehouse.query(f"SELECT {', '.join(calls)} FROM {arrays}, {elements} GROUP BY id")
    assert unordered(listed.rows) == unordered(grouped.rows)
