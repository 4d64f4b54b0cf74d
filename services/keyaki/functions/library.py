"""Everything that `keyaki.functions` offers. Each family fills the tables as it is imported."""

# mypy: implicit-reexport
# ruff: noqa: F401
# Of a name's overloads that fit equally well the first wins, so these families come in this order.
from keyaki.functions.numbers import arithmetic, maths

# isort: split
from keyaki.functions.numbers import bignumeric

# isort: split
from keyaki.functions.times import dates, intervals

# isort: split
from keyaki.functions.aggregates import approximate, basic, statistics, sums

# isort: split
from keyaki.functions.aggregates import bignumeric_totals
from keyaki.functions.aggregates.collecting import place_in_order, sort_key
from keyaki.functions.aggregates.navigation import percentile_by_number, with_row_counts
from keyaki.functions.aggregates.pairs import for_window, merged_pair, merges_in_pairs
from keyaki.functions.aggregates.sums import SUM_DIGITS
from keyaki.functions.aggregation import (
    AGGREGATIONS,
    aggregate_sql,
    is_window_only,
    list_aggregate_sql,
    resolve_aggregate,
    split_aggregate,
)
from keyaki.functions.calls import (
    NAMESPACES,
    OVERLOADS,
    call_sql,
    is_volatile,
    keyword_positions,
    may_fail,
    resolve,
    spelling,
)
from keyaki.functions.coercion import as_numeric, assign, can_coerce, coerce, supertype
from keyaki.functions.conversion import formats
from keyaki.functions.conversion.casts import cast, literal
from keyaki.functions.conversion.formats import cast_with_format
from keyaki.functions.generic import comparisons, conditionals
from keyaki.functions.generic.arrays import make_array, make_struct
from keyaki.functions.generic.session import CLOCK_FUNCTIONS, resolve_session
from keyaki.functions.javascript import calls as javascript_calls
from keyaki.functions.json import building, editing, values
from keyaki.functions.matching.rows import matched_rows, partition_rows
from keyaki.functions.properties import properties_of
from keyaki.functions.sketches import counts
from keyaki.functions.templates import literal_in, literal_sql
from keyaki.functions.text import encodings, regexps, strings
from keyaki.functions.times import ranges
from keyaki.functions.times.bounds import make_range
from keyaki.functions.windows import order_sql, resolve_window, window_sql
