"""What is known of the values of a column, or of an expression over columns."""

import math
from collections import ChainMap, defaultdict
from collections.abc import MutableMapping
from dataclasses import dataclass, replace

from keyaki.algebra.expressions import Call, Column, Expr, GetField, Keyword, Lambda
from keyaki.algebra.trees import remembered
from keyaki.base.caching import cached_property
from keyaki.functions import properties_of
from keyaki.plan.bounds import are_disjoint, leaf_paths
from keyaki.plan.nodes import ListCall, Native, ShardScan
from keyaki.protocol.stages import SHARD_KEY
from keyaki.types import Kind, Type
from keyaki.types.scalars.numeric import INT64_DIGITS

_SAMPLED_SHARDS = 64
ARRAY_LENGTH = 5
_DAYS = {Kind.DATE: 1, Kind.TIMESTAMP: 1 / 864e8, Kind.DATETIME: 1 / 864e8}  # In a bound's unit.
_UNIT_DAYS = {"HOUR": 1 / 24, "DAY": 1, "WEEK": 7, "MONTH": 30, "QUARTER": 91, "YEAR": 365}


@dataclass(frozen=True)
class Profile:
    """What is known of one column's values."""

    width: float
    distinct: float = math.inf
    low: float | None = None
    high: float | None = None
    origin: ShardScan | None = None
    path: str = ""
    kept: float = 1  # The share of its distinct values that filters on it have left.
    carriers: float = math.inf  # How many rows had it, before a join repeated them.
    is_counted: bool = False  # Whether `distinct` is near the truth, rather than a loose bound.


@dataclass(frozen=True)
class Estimate:
    rows: float
    columns: MutableMapping[Column, Profile]

    @property
    def bytes(self) -> float:
        return self.rows * self.width

    @cached_property
    def width(self) -> float:
        return max(1.0, sum(profile.width for profile in self.columns.values()))

    def profile(self, expr: Expr) -> Profile:
        """An array has the distinct count and the origin of its elements."""
        match expr:
            case Column() if expr in self.columns:
                return self.columns[expr]
            case Column() | GetField():
                if expr not in self._named:
                    self._named[expr] = self._derived(expr)
                return self._named[expr]
        return self._derived(expr)

    @cached_property
    def _named(self) -> dict[Expr, Profile]:
        """A struct's profile takes a look at every member, and each member's needs it."""
        return {}

    def _derived(self, expr: Expr) -> Profile:
        width = type_width(expr.type)
        match expr:
            case Column():
                return Profile(width)
            case ListCall(args=(values, Lambda() as function)) if expr.type != values.type:
                element = {function.parameters[0]: self.profile(values)}
                inside = Estimate(self.rows, ChainMap(element, self.columns))
                return replace(inside.profile(function.body), width=width, is_counted=False)
            case ListCall(args=(values, *_)) | Native(args=(values, *_)):
                return replace(self.profile(values), width=width, is_counted=False)
            case Call(name="$case", args=args):
                outcomes = (*args[1::2], args[-1])
                return Profile(width, sum(self.profile(outcome).distinct for outcome in outcomes))
            case GetField() if (parent := self.profile(expr.struct)).origin is not None:
                member = stored_profile(parent.origin, f"{parent.path}.{expr.key}", expr.type)
                # An element's statistics are those of all elements, whichever a query picks.
                return replace(member, is_counted=member.is_counted and parent.is_counted)
        if expr.type.kind is Kind.BOOL:
            return Profile(width, 2)
        parts = [self.profile(child) for child in expr.children]
        if isinstance(expr, Call) and parts and (periods := _periods(expr, parts[0])):
            return periods
        if isinstance(expr, Call) and expr.name == "$struct":
            width = sum(part.width for part in parts)
        return Profile(width, min(math.prod(part.distinct for part in parts), _most_values(expr)))

    def distinct(self, *exprs: Expr) -> float:
        return max(1.0, min(self.rows, self.combinations(*exprs)))

    def combinations(self, *exprs: Expr) -> float:
        """Columns of one table combine in no more ways than it gave rows."""
        tables: defaultdict[object, list[Profile]] = defaultdict(list)
        for expr in exprs:
            profile = self.profile(expr)
            tables[profile.origin or expr].append(profile)
        return math.prod(
            min(math.prod(max(1, p.distinct * p.kept) for p in own), max(p.carriers for p in own))
            for own in tables.values()
        )


def _periods(expr: Call, time: Profile) -> Profile | None:
    """For a time cut down to its day, week or the like: as many values as its bounds span."""
    source = _DAYS.get(expr.args[0].type.kind)
    if source is None or expr.type.kind not in _DAYS or time.low is None or time.high is None:
        return None
    unit = next((arg.word for arg in expr.args if isinstance(arg, Keyword)), "")
    if expr.name == "$cast" and expr.args[0].type.kind is Kind.DATE:
        days: float | None = 1
    elif properties_of(expr.name).monotone and expr.name.endswith("_TRUNC"):
        days = _UNIT_DAYS.get(unit.partition("(")[0].removeprefix("ISO"))
    else:
        days = 1 if expr.name in ("DATE", "$cast") and expr.type.kind is Kind.DATE else None
    if days is None:
        return None
    count = min(time.distinct, (time.high - time.low) * source / days + 2)
    low, high = (bound * source / _DAYS[expr.type.kind] for bound in (time.low, time.high))
    return Profile(8, count, low, high, is_counted=True)


def _most_values(expr: Expr) -> float:
    """For functions that people group by, how many values they tend to have whatever the input."""
    if isinstance(expr, Call) and (most_values := properties_of(expr.name).most_values):
        return most_values(expr) or math.inf
    return math.inf


def stored_profile(scan: ShardScan, path: str, type_: Type) -> Profile:
    """A profile from the statistics of a sample of shards, the last among them."""
    if path == SHARD_KEY:
        return Profile(100, len(scan.shards))
    shards = scan.shards[:: -max(1, len(scan.shards) // _SAMPLED_SHARDS)]
    rows = sum(shard.rows for shard in shards)
    leaves = list(leaf_paths(path, type_))
    size = sum(s.columns[leaf].bytes for s in shards for leaf in leaves if leaf in s.columns)
    width = size / rows if size and type_.kind is not Kind.NUMERIC else type_width(type_)
    stats = [shard.columns[path] for shard in shards if path in shard.columns]
    counts = [s.distinct or 1 for s in stats if s.distinct is not None]  # NULL makes a group too.
    distinct = float(max(counts, default=math.inf))
    if counts and (sum(counts) > rows / 2 or are_disjoint(shards, path)):
        distinct = sum(counts) * len(scan.shards) / len(shards)
    is_counted = type_.kind is Kind.STRUCT or (bool(counts) and type_.kind is not Kind.ARRAY)
    lows = [s.low for s in stats if isinstance(s.low, int | float)]
    highs = [s.high for s in stats if isinstance(s.high, int | float)]
    if not lows or not highs:
        return Profile(width, distinct, origin=scan, path=path, is_counted=is_counted)
    if type_.kind in (Kind.INT64, Kind.DATE, Kind.BOOL):
        distinct = min(distinct, max(highs) - min(lows) + 1)
    return Profile(width, distinct, min(lows), max(highs), scan, path, is_counted=is_counted)


def type_width(type_: Type) -> float:
    if type_.kind is Kind.ARRAY:
        return ARRAY_LENGTH * type_width(type_.element)
    if type_.kind is Kind.STRUCT:
        return sum(type_width(member.type) for member in type_.members)
    if type_.kind is Kind.NUMERIC:
        return 8 if type_.precision <= INT64_DIGITS else 16
    return 24 if type_.stored().kind in (Kind.STRING, Kind.BYTES) else 8


@remembered
def scanned_rows(scan: ShardScan) -> int:
    return sum(shard.rows for shard in scan.shards)
