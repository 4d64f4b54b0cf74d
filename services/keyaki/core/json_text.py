"""The one spelling that a JSON value has in Keyaki: compact, with each object's keys sorted.

As in BigQuery, the first of two equal keys wins, and a number is a 64-bit integer or a FLOAT64.
"""

import json
import math
from decimal import Decimal
from typing import Any

_MAX_DEPTH = 500


def parse(text: str, *, exact: bool = False) -> Any:
    """With `exact`, a number that would have to be rounded is an error."""

    def real(digits: str) -> float:
        value = float(digits)
        if not math.isfinite(value):
            raise ValueError(f"{digits} is not a finite number")
        if exact and Decimal(repr(value)) != Decimal(digits):
            raise ValueError(f"{digits} cannot be stored without loss of precision")
        return value

    def integer(digits: str) -> int | float:
        return int(digits) if len(digits) < 22 and -(2**63) <= int(digits) < 2**64 else real(digits)

    try:
        value = json.loads(
            text,
            parse_float=real,
            parse_int=integer,
            parse_constant=real,
            object_pairs_hook=lambda pairs: dict(reversed(pairs)),
        )
    except RecursionError:
        raise ValueError(f"JSON is nested more than {_MAX_DEPTH} levels deep") from None
    if "\\u" in text:
        dump(value).encode()  # An escape may be half of a surrogate pair, which is not text.
    return value


def dump(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, sort_keys=True)
