"""The benchmark of functions leaves none out, and its inputs suit every call."""

import re

from bench.functions import calls, inputs
from keyaki.functions import AGGREGATIONS, OVERLOADS


def test_every_function_has_a_call_that_runs(warehouse):
    texts = [call for call, _ in calls()]
    called = {name for text in texts for name in re.findall(r"([\w.]+)\(", text)}
    approximate = [name for name in AGGREGATIONS if name.startswith(("APPROX", "HLL"))]
    assert {name for name in (*OVERLOADS, *approximate) if name[0] != "$"} <= called
    warehouse.create("timed", inputs(rows=50))
    for text in texts:
        assert warehouse.query(f"SELECT {text} FROM timed").rows, text
