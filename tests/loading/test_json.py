import gzip
import json

import pytest

from keyaki.core.errors import KeyakiError
from keyaki.core.tables import Field, Mode
from keyaki.core.types import Kind
from tests.storage.gateway import ID

ITEMS = Field("items", Kind.STRUCT, Mode.REPEATED, (ID,))


def lines(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("values", "type_"),
    [
        ([1, None, 2.5], "FLOAT64"),
        ([1, 2**70], "NUMERIC"),
        (["1", "2"], "STRING"),
        ([1, "a"], "STRING"),
        ([None], "STRING"),
        (["2025-03-05T10:00:00Z"], "TIMESTAMP"),
        (
            [[], [{"a": True}, {"b": {"c": "2025-03-05"}}]],
            "ARRAY<STRUCT<a BOOL, b STRUCT<c DATE>>>",
        ),
        ([[[1]]], "JSON"),
        ([[1, None]], "JSON"),
        ([{"a": 1}, 2], "JSON"),
        ([{}], "JSON"),
        ([{"a.b": 1}], "JSON"),
    ],
)
async def test_types_are_detected_from_all_sampled_rows(loads, values, type_):
    await loads.run("json", lines(*({"x": value} for value in values)))
    assert loads.schema() == {"x": type_}
    assert len(loads.rows()) == len(values)


async def test_line_ends_marks_and_compression_make_no_difference(loads):
    clean = lines({"id": 1, "note": "a\u2028b"}, {"id": 2})
    saved = [
        "\ufeff" + clean.replace("\n", "\r\n\r\n"),
        clean.rstrip(),
        gzip.compress(clean.encode()),
    ]
    await loads.run("json", *saved)
    assert loads.values() == [(1, "a\u2028b"), (2, None)] * 3


async def test_a_json_column_takes_values_as_they_are(loads):
    await loads.run(
        "json", lines({"j": "text"}, {"j": {"b": 1, "a": []}}), fields=(Field("j", Kind.JSON),)
    )
    assert loads.values() == [('"text"',), ('{"a":[],"b":1}',)]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('{"items": [{"id": 1}, {"id": "x"}]}', "0.json, line 3, column items.id: Cannot read 'x'"),
        ('{"other": 1}', "line 3, column other: no such field"),
        ('{"id": 1', "line 3: .*Each line must be one whole JSON object"),
        ('[{"id": 1}]', "line 3: Each row must be one JSON object"),
    ],
)
async def test_a_bad_row_is_named_or_skipped(loads, bad, message):
    content = f'{{"id": 1}}\n\n{bad}\n{{"id": 2}}\n'
    with pytest.raises(KeyakiError, match=message):
        await loads.run("json", content, fields=(ID, ITEMS))
    outcome = await loads.run("json", content, fields=(ID, ITEMS), max_bad_records=1)
    assert (outcome.bad_records, loads.values()) == (1, [(1, []), (2, [])])


async def test_a_bare_nan_is_named_as_the_fault(loads):
    with pytest.raises(KeyakiError, match=r"line 2: .* JSON has no NaN"):
        await loads.run("json", '{"x": 1.5}\n{"x": NaN}\n')
