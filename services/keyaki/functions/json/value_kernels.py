"""Reading and changing the JSON type, whose text is always valid and has one spelling.

An edit whose path does not fit the value is skipped.
"""

import json
import math
import re
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

import pyarrow as pa

from keyaki.functions.json.scanning_kernels import json_extract
from keyaki.functions.kernels import batched, shortcut
from keyaki.types import json_text
from keyaki.types.arrow import pc
from keyaki.types.json_text import Path, dump, dump_stored, load_stored, parse_path
from keyaki.types.scalars.numeric import MANTISSA

MISSING: Any = object()

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\[\]|\{\}|[][{},:]')
_NUMBER = re.compile(rf"\s*[+-]?{MANTISSA}(?:[eE][+-]?\d{{1,9}})?\s*", re.ASCII)
_PLAIN_KEY = re.compile(r"[\w\s-]+")
_MAX_ARRAY = 1_000_000


def child(node: Any, step: str | int) -> Any:
    if isinstance(step, str):
        return node.get(step, MISSING) if isinstance(node, dict) else MISSING
    return node[step] if isinstance(node, list) and 0 <= step < len(node) else MISSING


def follow(node: Any, steps: tuple[str | int, ...]) -> Any:
    for step in steps:
        node = child(node, step)
    return node


def _flattened(node: Any, depth: float) -> Iterator[Any]:
    if isinstance(node, list) and depth > 0:
        for element in node:
            yield from _flattened(element, depth - 1)
    else:
        yield node


def _follow_laxly(node: Any, path: Path) -> list[Any]:
    nodes = [node]
    for step in path.steps:
        if isinstance(step, str):
            depth = math.inf if path.recursive else 1
            nodes = [inner for each in nodes for inner in _flattened(each, depth)]
        else:
            nodes = [each if isinstance(each, list) else [each] for each in nodes]
        nodes = [found for each in nodes if (found := child(each, step)) is not MISSING]
    return nodes


@batched
def json_query(text: str, path: str) -> str | None:
    parsed = parse_path(path)
    if parsed.lax:
        return dump_stored(_follow_laxly(load_stored(text), parsed))
    return json_extract(text, path, legacy=False, scalar=False)


@batched
def json_member(text: str, key: str) -> str | None:
    node = child(load_stored(text), key)
    return None if node is MISSING else dump_stored(node)


@batched
def json_element(text: str, position: int) -> str | None:
    node = child(load_stored(text), position)
    return None if node is MISSING else dump_stored(node)


@batched
def json_flatten(text: str) -> list[str]:
    return [dump_stored(element) for element in _flattened(load_stored(text), math.inf)]


@batched
def json_keys(text: str, max_depth: int | None, mode: str) -> list[str]:
    arrays = {"strict": 0, "lax": 1, "lax recursive": math.inf}.get(mode.lower())
    if arrays is None or (max_depth is not None and max_depth < 1):
        raise ValueError(
            "JSON_KEYS needs a positive max_depth, and a mode of strict, lax or lax recursive"
        )

    paths: set[str] = set()

    def collect(node: Any, prefix: str, depth: float) -> None:
        for each in _flattened(node, arrays) if isinstance(node, list) else (node,):
            for key, value in each.items() if isinstance(each, dict) else ():
                path = prefix + (key if key.isalnum() or _PLAIN_KEY.fullmatch(key) else dump(key))
                paths.add(path)
                if depth > 1 and isinstance(value, (dict, list)):
                    collect(value, path + ".", depth - 1)

    collect(load_stored(text), "", max_depth or math.inf)
    return sorted(paths)


@batched
def json_scope_text(text: str, scope: str) -> str:
    """The keys or values that CONTAINS_SUBSTR searches, parted so that no match spans two."""
    if scope not in ("JSON_VALUES", "JSON_KEYS", "JSON_KEYS_AND_VALUES"):
        raise ValueError(f"Invalid json_scope: {scope}")

    def words(node: Any) -> Iterator[str]:
        for each in _flattened(node, math.inf):
            if isinstance(each, dict):
                yield from each if "KEYS" in scope else ()
                yield from words(list(each.values()))
            elif "VALUES" in scope and each is not None:
                yield each if isinstance(each, str) else dump(each)

    return "\0".join(words(json.loads(text)))


def _lax_number(text: str) -> Decimal | None:
    node = json.loads(text)
    if isinstance(node, str):
        return Decimal(node.strip()) if _NUMBER.fullmatch(node) else None
    return Decimal(node) if isinstance(node, int | float) else None


@batched
def lax_bool(text: str) -> bool | None:
    node = json.loads(text)
    if isinstance(node, str):
        return {"true": True, "false": False}.get(node.lower())
    return bool(node) if isinstance(node, int | float) else None


@batched
def lax_int64(text: str) -> int | None:
    number = _lax_number(text)
    whole = None if number is None else number.to_integral_value(ROUND_HALF_UP)
    return int(whole) if whole is not None and -(2**63) <= whole < 2**63 else None


@batched
def lax_float64(text: str) -> float | None:
    if re.fullmatch(r'"[+-]?(?i:inf|infinity|nan)"', text):
        return float(text[1:-1])
    number = None if text in ("true", "false") else _lax_number(text)
    return None if number is None else float(number)


@batched
def parse_json(text: str, wide_number_mode: str) -> str:
    if wide_number_mode not in ("exact", "round"):
        raise ValueError(f"Invalid wide_number_mode: {wide_number_mode}")
    try:
        return dump(json_text.parse(text, exact=wide_number_mode == "exact"))
    except ValueError as error:
        raise ValueError(f"Invalid input to PARSE_JSON: {error}") from None


@shortcut(parse_json)
def _parse_usual_json(texts: pa.Array, modes: pa.Array) -> pa.Array:
    is_known = pc.is_in(modes, pa.array(["exact", "round"]))
    return json_text.respelled(pc.if_else(is_known, texts, None))


@batched
def json_quote(text: str) -> str:
    return dump(text)


@batched
def json_number(digits: str, quote_wide: bool) -> str | None:
    """None if JSON cannot hold the number."""
    if quote_wide and Decimal(repr(float(digits))) != Decimal(digits):
        return dump(digits)
    try:
        return dump(json_text.parse(digits, exact=True))
    except ValueError:
        return None


@batched
def json_indent(text: str, pretty: bool) -> str:
    depth = 0

    def spaced(found: re.Match[str]) -> str:
        nonlocal depth
        token = found[0]
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        line = "\n" + "  " * depth
        if token in ("[", "{", ","):
            return token + line
        return line + token if token in ("]", "}") else ": " if token == ":" else token

    return _TOKEN.sub(spaced, text) if pretty else text


def _steps(path: str) -> tuple[str | int, ...]:
    """The steps from a list that holds the document, so that the root too has a parent."""
    return 0, *parse_path(path).strict_steps()


def _pad(array: list[Any], length: int) -> None:
    if length > _MAX_ARRAY:
        raise ValueError(f"A JSON array cannot grow past {_MAX_ARRAY} elements")
    array.extend([None] * (length - len(array)))


def _with(node: Any, steps: tuple[str | int, ...], value: Any) -> Any:
    if not steps:
        return value
    step = steps[0]
    if node is None:
        node = {} if isinstance(step, str) else []
    if isinstance(step, str) and isinstance(node, dict):
        node[step] = _with(node.get(step), steps[1:], value)
    elif isinstance(step, int) and isinstance(node, list):
        _pad(node, step + 1)
        node[step] = _with(node[step], steps[1:], value)
    return node


@batched
def json_object(keys: list[str] | None, values: str) -> str:
    elements = load_stored(values)
    if keys is None or elements is None or None in keys:
        raise ValueError("The keys and the array of values of JSON_OBJECT cannot be NULL")
    if len(keys) != len(elements):
        raise ValueError("The number of keys and values of JSON_OBJECT must match")
    return dump_stored(dict(zip(reversed(keys), reversed(elements), strict=True)))


@batched
def json_set(text: str, path: str | None, value: str, create: bool | None) -> str:
    if path is None or create is None:
        return text
    root, steps = [load_stored(text)], _steps(path)
    if not create and follow(root, steps) is MISSING:
        return text
    return dump_stored(_with(root, steps, load_stored(value))[0])


@batched
def json_remove(text: str, paths: list[str]) -> str:
    root = [load_stored(text)]
    for path in paths:
        if path is None:
            continue
        steps = _steps(path)
        if len(steps) == 1:
            raise ValueError("The JSONPath of JSON_REMOVE cannot be '$'")
        parent = follow(root, steps[:-1])
        if child(parent, steps[-1]) is not MISSING:
            del parent[steps[-1]]
    return dump_stored(root[0])


def _inserted(text: str, steps: tuple[str | int, ...], at: int | None, added: list[Any]) -> str:
    root = [load_stored(text)]
    array = follow(root, steps)
    if array is None:
        array = follow(_with(root, steps, []), steps)
    if not isinstance(array, list):
        return text
    at = len(array) if at is None else at
    _pad(array, at)
    array[at:at] = added
    return dump_stored(root[0])


@batched
def json_array_append(text: str, path: str | None, value: str, each: bool | None) -> str:
    if path is None or each is None:
        return text
    return _inserted(text, _steps(path), None, load_stored(value if each else f"[{value}]"))


@batched
def json_array_insert(text: str, path: str | None, value: str, each: bool | None) -> str:
    if path is None or each is None:
        return text
    *steps, last = _steps(path)
    if not steps or isinstance(last, str):
        return text
    return _inserted(text, tuple(steps), last, load_stored(value if each else f"[{value}]"))


@batched
def json_strip_nulls(text: str, path: str | None, arrays: bool | None, empty: bool | None) -> str:
    if path is None or arrays is None or empty is None:
        return text

    def is_dropped(node: Any) -> bool:
        return node is None or bool(empty and (node == {} or (arrays and node == [])))

    def stripped(node: Any) -> Any:
        if isinstance(node, dict):
            members = ((key, stripped(value)) for key, value in node.items())
            return {key: value for key, value in members if not is_dropped(value)}
        if isinstance(node, list):
            return [each for each in map(stripped, node) if not (arrays and is_dropped(each))]
        return node

    root, steps = [load_stored(text)], _steps(path)
    node = follow(root, steps)
    if node is MISSING:
        return text
    node = stripped(node)
    return dump_stored(_with(root, steps, None if is_dropped(node) else node)[0])
