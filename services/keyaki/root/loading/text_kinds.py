"""The type that a sample of text values has.

Detection never guesses and never loses anything: "007" and "01/02/2024" stay strings.
"""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from keyaki.core.rows.text import all_match, parse_texts
from keyaki.core.types import Kind

_WHOLE = r"[+-]?(0|[1-9]\d*)"
_DATE = r"\d{4}[-/]\d\d?[-/]\d\d?"
_TIME = r"\d\d?:\d\d:\d\d(\.\d+)?"

# In the order in which they are tried. The values must then also parse.
_SHAPES = {
    Kind.BOOL: r"(?i:true|false)",
    Kind.INT64: _WHOLE,
    Kind.NUMERIC: _WHOLE,
    Kind.FLOAT64: r"[+-]?(((0|[1-9]\d{0,16})(\.\d*)?|\.\d+)([eE][+-]?\d+)?|(?i:nan|inf|infinity))",
    Kind.DATE: _DATE,
    Kind.TIME: _TIME,
    Kind.TIMESTAMP: rf"{_DATE}([T ]\d.*)?",
}
_BOOL_PAIRS = ({"yes", "no"}, {"y", "n"}, {"t", "f"})

TIME_KINDS = (Kind.DATE, Kind.TIME, Kind.TIMESTAMP)


def detect_kind(texts: Iterable[str], candidates: Sequence[Kind] = tuple(_SHAPES)) -> Kind:
    distinct = {text.strip() for text in texts} - {""}
    if Kind.BOOL in candidates and {text.lower() for text in distinct} in _BOOL_PAIRS:
        return Kind.BOOL
    values = pa.array(distinct, pa.string())
    for kind in candidates if distinct else ():
        has_shape = all_match(values, _SHAPES[kind])
        if has_shape and parse_texts(values, kind, "", lambda *_: None).null_count == 0:
            return kind
    return Kind.STRING
