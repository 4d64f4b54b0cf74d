"""Fast paths that parse, read and change JSON."""

from functools import partial

import pytest

from keyaki.base.errors import QueryError
from keyaki.functions.json import value_kernels as json_kernels
from keyaki.functions.json.scanning_kernels import json_extract
from tests.functions.fast_paths.checks import check, computed, damaged

SCALARS = [
    *[
        "0",
        "-0",
        "7",
        "-12",
        "1.5",
        "1.50",
        "-0.0",
        "0.00001",
        "1e3",
        "1E+22",
        "2.5",
        "0.1",
        "1e999",
    ],
    *[
        "9223372036854775807",
        "18446744073709551616",
        "123456789012345678",
        "0.12345678901234567890",
    ],
    *[
        "true",
        "false",
        "null",
        "NaN",
        "-inf",
        '""',
        '"x"',
        '"12"',
        '"-0"',
        '"007"',
        '"-1.5"',
        '"TRUE"',
    ],
    *[
        '"null"',
        '"é😀"',
        r'"\u00e9"',
        r'"\ud800"',
        r'"a\"b\\"',
        r'"\/\n\u001f"',
        r'"\u0022"',
        '"3e5a"',
        '"[{"',
    ],
]


def documents(rng):
    def value(depth):
        if depth == 0 or (depth < 3 and rng.random() < 0.6):
            return rng.choice(SCALARS)
        values = [value(depth - 1) for _ in range(rng.randint(0, 3))]
        if rng.random() < 0.2:
            return f"[{', '.join(values)}]"
        keys = rng.choices(
            ["a", "b", "é", "😀", "\uffff", "", r"\u0061"], [9, 4, 1, 1, 1, 1, 1], k=3
        )
        return (
            "{"
            + ",".join(f'"{key}": {each}' for key, each in zip(keys, values, strict=False))
            + "}"
        )

    return damaged(rng, [*SCALARS, *(value(3) for _ in range(1000))], ',"0. \t\f\0')


def test_parse_json(warehouse, rng):
    texts = documents(rng)
    modes = rng.choices(["exact", "round", "other", None], [9, 9, 1, 1], k=len(texts))
    check(
        warehouse,
        "{}PARSE_JSON(s, wide_number_mode => z)",
        json_kernels.parse_json,
        s=texts,
        z=modes,
    )
    numbers = [
        f"{rng.uniform(-9, 9) * 10 ** rng.randint(-6, 8):.{rng.randint(1, 9)}f}" for _ in range(500)
    ]
    flat = [f'{{"b": {n}, "{rng.choice("abé")}": [{rng.choice(SCALARS)}]}}' for n in numbers]
    exact = partial(json_kernels.parse_json, wide_number_mode="exact")
    check(warehouse, "{}PARSE_JSON(s)", exact, s=damaged(rng, flat, ',"0. \t\f\0/'))


def test_json_nests_500_deep(warehouse):
    wide = "[" + "[{}]," * 600 + '"' + '[\\"' * 600 + '"]'
    allowed = ["[" * 500 + "]" * 500, '{"a":' * 499 + "[1.5]" + "}" * 499, wide]
    deep = ['{"a":' * 500 + "[]" + "}" * 500, *("[" * n + "]" * n for n in (501, 995, 5000))]
    for string in ('""', '"]"', r'"\\"', r'"]\"]"', r'"\\\"]"', '"é{"'):
        allowed.append(f"[{string}," * 500 + f'"{"[" * 9}"' + "]" * 500)
        deep.append(f"[{string}," * 501 + "0" + "]" * 501)
    texts = [*allowed, *deep]
    assert computed(warehouse, "SAFE.PARSE_JSON(s)", s=texts) == [*allowed, *[None] * len(deep)]
    for text in deep:
        with pytest.raises(QueryError, match="nested more than 500 deep"):
            computed(warehouse, "PARSE_JSON(s)", s=[text])


@pytest.mark.parametrize("path", ["$", "$.a", "$.a.b", "$.b[0]"])
def test_a_lookup_in_parsed_json(warehouse, rng, path):
    def found(text):
        return json_kernels.json_query(json_kernels.parse_json(text, "exact"), path)

    def scalar(text):
        return json_extract(json_kernels.parse_json(text, "exact"), path, False, True)

    texts = [*documents(rng), "[" * 100_000 + "]" * 100_000, '{"a": [1e20, 1e-7, 5e-324]}']
    check(warehouse, f"JSON_QUERY({{}}PARSE_JSON(s), '{path}')", found, s=texts)
    check(warehouse, f"JSON_VALUE({{}}PARSE_JSON(s), '{path}')", scalar, s=texts)


def test_an_edit_keeps_the_spelling_of_json(warehouse, rng):
    values = computed(warehouse, "SAFE.PARSE_JSON(s)", s=documents(rng))
    assert computed(warehouse, "JSON_REMOVE(j, '$.absent')", j=values) == values


@pytest.mark.parametrize("path", ["$", "$.a", "$.c", "$.a.b", "$.b[0]", "$[1]", "$[1].a", '$."é"'])
def test_json_at_a_literal_path(warehouse, rng, path):
    floats = [repr(rng.uniform(-9, 9) * 10 ** rng.randint(-9, 22)) for _ in range(200)]
    texts = [*documents(rng), *(f'{{"a": {each}, "b": [{each}, null]}}' for each in floats)]
    docs = computed(warehouse, "SAFE.PARSE_JSON(s)", s=texts)
    docs = [None, '{"c":[-0,1.5]}', *dict.fromkeys(filter(None, docs))]
    added = "TO_JSON(IF(n > 0, 0.5, 1e-7))"
    calls = [
        f"JSON_SET(j, {{}}, {added})",
        "JSON_SET(j, {}, j, create_if_missing => NULLIF(n, 1) > 0)",
        f"JSON_ARRAY_APPEND(j, {{}}, {added})",
        "JSON_ARRAY_APPEND(j, {}, [n], append_each_element => NULLIF(n, 1) > 0)",
        "JSON_ARRAY_INSERT(j, {}, IF(n > 0, j, NULL), insert_each_element => NULLIF(n, 1) > 0)",
        "SAFE.JSON_REMOVE(j, {}, '$.b[0]')",
        "JSON_STRIP_NULLS(j, {}, include_arrays => NULLIF(n, 1) > 0, remove_empty => n > 2)",
        "JSON_VALUE(j, {})",
        "JSON_QUERY(j, {})",
        "JSON_VALUE_ARRAY(j, {})",
        "JSON_VALUE_ARRAY(s, {})",
    ]
    columns = {
        "j": docs,
        "s": docs,
        "z": [path] * len(docs),
        "n": rng.choices(range(4), k=len(docs)),
    }
    for call in calls:
        fast, exact = (computed(warehouse, call.format(p), **columns) for p in (f"'{path}'", "z"))
        assert fast == exact, call


def test_json_keys(warehouse, rng):
    docs = computed(warehouse, "SAFE.PARSE_JSON(s)", s=[*documents(rng), '{"a.b": 1, "c d": 2}'])
    check(
        warehouse,
        "{}JSON_KEYS(j, n)",
        partial(json_kernels.json_keys, mode="strict"),
        j=docs,
        n=rng.choices([0, 1, 2, 9], k=len(docs)),
    )


def test_json_scalars(warehouse, rng):
    values = computed(
        warehouse, "SAFE.PARSE_JSON(s)", s=[*documents(rng), *damaged(rng, SCALARS * 9, "0159-.")]
    )
    for name in ("lax_bool", "lax_int64", "lax_float64"):
        check(warehouse, f"{{}}{name}(j)", getattr(json_kernels, name), j=values)
    for path in ("$", "$.a", "$.a.b"):
        check(
            warehouse,
            f"{{}}JSON_VALUE(j, '{path}')",
            lambda j, path=path: json_extract(j, path, False, True),
            j=values,
        )
