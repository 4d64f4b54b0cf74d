"""The one spelling that a JSON value has in Keyaki: compact, with each object's keys sorted.

As in BigQuery, the first of two equal keys wins, and a number is a 64-bit integer or a FLOAT64.
"""

import json
import math
import re
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from keyaki.base.caching import cache_within
from keyaki.types.arrow import pc

MAX_DEPTH = 500  # BigQuery's. It leaves room below Python's limit on recursion.

_TOO_DEEP = f"JSON is nested more than {MAX_DEPTH} deep"
_DEPTH_STEPS = bytes.maketrans(b"[{]}", np.array([1, 1, -1, -1], np.int8).tobytes())
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'"[{]}'))
_STEP = re.compile(r"""\[\s*(\d+)\s*\]|\."((?:[^"\\]|\\.)*)"|\.([\w:\s$-]+)""")
_LEGACY_STEP = re.compile(
    r"""\.?\[\s*(\d+)\s*\]|\.?\[\s*'((?:[^'\\]|\\.)*)'\s*\]|\.([\w:\s$-]+)|\[([\w:\s-]+)\]"""
)


def _real(digits: str, *, exact: bool) -> float:
    value = float(digits)
    if not math.isfinite(value):
        raise ValueError(f"{digits} is not a finite number")
    if exact and repr(value) != digits and Decimal(repr(value)) != Decimal(digits):
        raise ValueError(f"{digits} cannot be stored without loss of precision")
    return value


def _decoder(*, exact: bool) -> json.JSONDecoder:
    def real(digits: str) -> float:
        return _real(digits, exact=exact)

    def integer(digits: str) -> int | float:
        return int(digits) if len(digits) < 22 and -(2**63) <= int(digits) < 2**64 else real(digits)

    return json.JSONDecoder(
        parse_float=real,
        parse_int=integer,
        parse_constant=real,
        object_pairs_hook=lambda pairs: dict(reversed(pairs)),
    )


_DECODERS = {exact: _decoder(exact=exact) for exact in (False, True)}
_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, sort_keys=True)
# msgspec is several times as quick, but would spell floats in its own way.
_QUICK_DECODER = msgspec.json.Decoder(
    float_hook=lambda digits: msgspec.Raw(repr(_real(digits, exact=True)))
)
_STORED_DECODER = msgspec.json.Decoder(float_hook=lambda digits: msgspec.Raw(repr(float(digits))))
_QUICK_ENCODER = msgspec.json.Encoder(order="sorted")


def parse(text: str, *, exact: bool = False) -> Any:
    """With `exact`, a number that would have to be rounded is an error."""
    try:
        value = _DECODERS[exact].decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    _check_depth(text)
    if "\\u" in text:
        dump(value).encode()  # An escape may be half of a surrogate pair, which is not text.
    return value


def _check_depth(valid: str) -> None:
    if valid.count("[") + valid.count("{") > MAX_DEPTH:
        unescaped = valid.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
        marks = unescaped.translate(_DEPTH_STEPS, _ALL_BUT_MARKS).replace(b'""', b"")
        outside_strings = b"".join(marks.split(b'"')[::2])
        if np.frombuffer(outside_strings, np.int8).cumsum().max(initial=0) > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)


def dump(value: Any) -> str:
    return _ENCODER.encode(value)


def load_stored(text: str) -> Any:
    """For text that is known to be valid. Only `dump_stored` can use the floats in it."""
    return _STORED_DECODER.decode(text)


def dump_stored(value: Any) -> str:
    return _QUICK_ENCODER.encode(value).decode()


def respelled(texts: pa.Array) -> pa.Array:
    """What `dump` gives for each after an exact `parse`, or NULL where that needs those.

    msgspec keeps any integer, and the last of two equal keys. A key that it drops takes its
    quotes with it.
    """
    usual = pc.if_else(pc.match_substring_regex(texts, r"\d{19}|\\u0022"), None, texts)
    found = pa.array(map(_respell, usual.cast(pa.large_binary()).to_pylist()), pa.large_binary())
    has_every_key = pc.equal(pc.count_substring(found, '"'), pc.count_substring(texts, '"'))
    return pc.if_else(has_every_key, found.view(pa.large_string()), None)


def _respell(text: bytes | None) -> bytes | None:
    if text is None:
        return None
    try:
        value = _QUICK_DECODER.decode(text)
        if len(text) > 2 * MAX_DEPTH:
            _check_depth(text.decode())
        return _QUICK_ENCODER.encode(value)
    except (ValueError, ArithmeticError, RecursionError):
        return None


class Path(NamedTuple):
    """A JSONPath: keys and array positions. A lax one looks through arrays for its keys."""

    steps: tuple[str | int, ...]
    lax: bool = False
    recursive: bool = False

    def strict_steps(self) -> tuple[str | int, ...]:
        if self.lax:
            raise ValueError("A lax JSONPath can be used only in JSON_QUERY, on the JSON type")
        return self.steps


@cache_within(2**20, lambda text, _: 32 * len(text))
def parse_path(text: str, *, legacy: bool = False) -> Path:
    """The JSON_EXTRACT family quotes a key as ['a.b'], and the standard functions as ."a.b"."""
    prefix, dollar, rest = text.partition("$")
    modes = sorted(prefix.lower().split())
    if not dollar or modes not in ([], *([] if legacy else [["lax"], ["lax", "recursive"]])):
        raise ValueError(f"JSONPath must start with '$': {text}")
    steps: list[str | int] = []
    start, end = 0, len(rest) - (legacy and rest.endswith("."))
    while start < end:
        found = (_LEGACY_STEP if legacy else _STEP).match(rest, start)
        if found is None:
            raise ValueError(f"Invalid token in JSONPath at: {rest[start:]}")
        position, quoted, *names = found.groups()
        key = next(filter(None, names), None) or re.sub(r"\\(['\"])", r"\1", quoted or "")
        steps.append(key if position is None else int(position))
        start = found.end()
    return Path(tuple(steps), "lax" in modes, "recursive" in modes)
