"""JSON, which is stored as text in the one spelling that `json_text` gives it."""

import json
import re

import pyarrow as pa

from keyaki.types import STRING, json_text, quote_text
from keyaki.types.arrow import is_bytes, is_text
from keyaki.types.forms import Forms, StandIn
from keyaki.types.scalars.float64 import fits_float
from keyaki.types.scalars.string import valid_text
from keyaki.types.text import arrow_text


def _check_number(digits: str) -> None:
    is_integer = re.fullmatch(r"-?\d{1,20}", digits) and -(2**63) <= int(digits) < 2**64
    if not is_integer and not fits_float(digits):
        raise ValueError(digits)


def _parse_loaded(text: str) -> str:
    try:
        return json_text.dump(json_text.parse(text, exact=True))
    except ValueError:  # It may only be a float that was printed with more digits than it needs.
        json.loads(text, parse_float=_check_number, parse_int=_check_number)
        return json_text.dump(json_text.parse(text))


def _cast_loaded(texts: pa.Array) -> pa.Array | None:
    encoded = texts.dictionary_encode()
    found = json_text.respelled(encoded.dictionary)
    return None if found.null_count else found.cast(pa.string()).take(encoded.indices)


FORMS = Forms(
    api_names=("JSON",),
    sql_synonyms=(),
    duckdb="VARCHAR",
    storage=StandIn(
        type=STRING,
        conversions=None,
        between_stages=False,
        to_python=str,
        exported_type=pa.string(),
        export=arrow_text,
    ),
    delta_bound=None,
    is_groupable=False,
    is_orderable=False,
    is_clusterable=False,
    is_foldable=False,
    length=None,
    valid_range=None,
    parse_literal=lambda text: json_text.dump(json_text.parse(text)),
    literal_sql=quote_text,
    to_bound=None,
    parse_loaded=_parse_loaded,
    cast_loaded=_cast_loaded,
    expected=f"valid JSON, nested at most {json_text.MAX_DEPTH} deep, "
    "with no number that INT64 or FLOAT64 would have to round",
    json_natives=(),
    parquet_types=(is_text, is_bytes),
    from_parquet=valid_text,
    to_text=arrow_text,
    json_form="document",
)
