"""Skips the shards whose statistics show that no row passes the filter directly above a scan."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import sha256
from itertools import islice
from typing import Any

import pyarrow as pa

from keyaki.algebra.expressions import Call, Column, Expr, Keyword, Literal
from keyaki.algebra.relations import Filter, Relation
from keyaki.algebra.trees import bottom_up, columns_of, conjuncts, everything
from keyaki.base.errors import QueryError
from keyaki.catalog.tables import INGESTION_TIME, Shard, by_name
from keyaki.functions import properties_of
from keyaki.plan.bounds import as_bound, stored_path
from keyaki.plan.constants import compute, is_cheap
from keyaki.plan.nodes import ShardScan
from keyaki.plan.text import expression_text
from keyaki.shards.key_columns import is_key_column
from keyaki.types import NESTED, Kind, Type
from keyaki.types.arrow import arrow_type

# A zone's clock is sometimes set back, so a function of local time is monotone only to within this.
_CLOCK_CHANGE_MICROS = 3 * 3600 * 10**6
_MAX_KNOWN_SPANS = 4096

ValueBounds = tuple[Any, Any] | None  # The bounds of some values, if they are known.
Shards = Sequence[Shard]

_OVERLAPS: dict[str, Callable[[Any, Any, Any], bool]] = {
    "$eq": lambda low, high, value: low <= value <= high,
    "$lt": lambda low, high, value: low < value,
    "$le": lambda low, high, value: low <= value,
    "$gt": lambda low, high, value: high > value,
    "$ge": lambda low, high, value: high >= value,
    "STARTS_WITH": lambda low, high, value: low[: len(value)] <= value <= high,
}


def prune_shards(relation: Relation) -> Relation:
    return bottom_up(relation, prune_scan)


def prune_scan(node: Relation) -> Relation:
    if isinstance(node, Filter) and isinstance(scan := node.input, ShardScan):
        shards = tuple(_test(node.condition, scan).keep(scan.shards))
        sought = tuple(_sought(node.condition, scan))
        if len(shards) < len(scan.shards) or sought != scan.sought:
            return replace(node, input=replace(scan, shards=shards, sought=sought))
    return node


def _sought(condition: Expr, scan: ShardScan) -> Iterator[str]:
    """A Bloom filter on one of these may skip row groups where bounds cannot."""
    for part in conjuncts(condition):
        match part:
            case Call(name="$eq" | "$in", args=(Column() as column, Literal(value=str()), *_)):
                if column in scan.output:
                    yield scan.physical_name(column)


def check_partition_filters(relation: Relation) -> None:
    nodes = list(everything(relation))
    conditions = {node.input: node.condition for node in nodes if isinstance(node, Filter)}
    for scan in nodes:
        if not isinstance(scan, ShardScan):
            continue
        table = scan.snapshot.table
        if not table.require_partition_filter:
            continue
        keys = table.external.partition_columns if table.external else ()
        keys = (table.partitioning.column,) if table.partitioning else keys
        physical = {by_name(table.fields)[key.lower()].physical for key in keys}
        tested = _test(conditions[scan], scan).constrains if scan in conditions else frozenset()
        if keys and physical.isdisjoint(tested):
            shown = ("_PARTITIONDATE", *keys) if keys == (INGESTION_TIME,) else keys
            names = ", ".join(f"'{name}'" for name in shown)
            raise QueryError(
                f"Cannot query over table '{table.name}' without a filter over column(s) {names} "
                "that can be used for partition elimination"
            )


@dataclass(frozen=True)
class _Test:
    keep: Callable[[Shards], Shards] = lambda shards: shards
    constrains: frozenset[str] = frozenset()


def _test(condition: Expr, scan: ShardScan) -> _Test:
    match condition:
        case Call(name="$and", args=args):
            return _all([_test(arg, scan) for arg in args])
        case Call(name="$or", args=args):
            return _any([_test(arg, scan) for arg in args])
        case Call(name="$between", args=(value, low, high)):
            return _all([_compare("$ge", value, [low], scan), _compare("$le", value, [high], scan)])
        case (
            Call(name="$in", args=(value, *items))
            | Call(name="$in_array", args=(value, Call(name="$array", args=[*items])))
        ):
            return _compare("$eq", value, items, scan)
        case Call(name="$in_array", args=(value, Literal(value=None))):
            return _compare("$eq", value, [], scan)
        case Call(name=name, args=(value, constant)) if name in _OVERLAPS:
            return _compare(name, value, [constant], scan)
        case Call(name="$is_null", args=(value,)) if path := _path(value, scan):
            return _nulls(path, value.type, lambda shard, nulls: nulls > 0)
        case Call(name="$not", args=(Call(name="$is_null", args=(value,)),)) if path := _path(
            value, scan
        ):
            return _nulls(path, value.type, lambda shard, nulls: nulls < shard.rows)
    return _Test()


def _all(tests: list[_Test]) -> _Test:
    def keep(shards: Shards) -> Shards:
        for test in tests:
            shards = test.keep(shards)
        return shards

    return _Test(keep, frozenset().union(*(test.constrains for test in tests)))


def _any(tests: list[_Test]) -> _Test:
    def keep(shards: Shards) -> Shards:
        kept: set[str] = set()
        for test in tests:
            kept.update(s.key for s in test.keep([s for s in shards if s.key not in kept]))
        return [shard for shard in shards if shard.key in kept]

    return _Test(keep, frozenset.intersection(*(test.constrains for test in tests)))


def _nulls(path: str, type_: Type, possible: Callable[[Shard, int], bool]) -> _Test:
    if type_.kind in NESTED or type_.stored().kind in NESTED:
        return _Test()

    def may_match(shard: Shard) -> bool:
        stats = shard.columns.get(path)
        if stats is None and is_key_column(path):  # It is left out where it would be all NULL.
            return possible(shard, shard.rows)
        return stats is None or stats.nulls is None or possible(shard, stats.nulls)

    return _Test(lambda shards: list(filter(may_match, shards)), frozenset({path}))


def _compare(operator: str, value: Expr, constants: Sequence[Expr], scan: ShardScan) -> _Test:
    source = _source(value)
    path = _path(source, scan)
    if path is None or not all(isinstance(c, Literal) for c in constants):
        return _Test()
    literals = [c for c in constants if isinstance(c, Literal) and c.value is not None]
    bounds = [as_bound(literal) for literal in literals]
    if None in bounds or any(literal.type.kind is not value.type.kind for literal in literals):
        return _Test()
    if value.type.kind is Kind.NUMERIC:  # Floats cannot tell close NUMERICs apart.
        operator = {"$lt": "$le", "$gt": "$ge"}.get(operator, operator)
    overlaps = _OVERLAPS[operator]

    def keep(shards: Shards) -> Shards:
        shards = _nulls(path, source.type, lambda shard, nulls: nulls < shard.rows).keep(shards)
        spans = _spans(shards, path)
        if value is not source:
            spans = _mapped(spans, source, value)
        return [
            shard
            for shard, span in zip(shards, spans, strict=True)
            if span is None or any(overlaps(*span, bound) for bound in bounds)
        ]

    return _Test(keep, frozenset({path}))


def _source(value: Expr) -> Expr:
    """The field under any functions that keep its order."""
    match value:
        case Call(name="$extract", args=(Keyword(word="DATE" | "YEAR"), inner, *rest)):
            pass
        case Call(name=name, args=(inner, *rest)) if value.type.is_calendar and (
            properties_of(name).monotone or name == "$cast"
        ):
            pass
        case _:
            return value
    return _source(inner) if inner.type.is_calendar and not columns_of(*rest) else value


def _path(value: Expr, scan: ShardScan) -> str | None:
    found = stored_path(value)
    if found is None or found[0] not in scan.column_set:
        return None
    return ".".join((scan.physical_name(found[0]), *found[1]))


def _spans(shards: Shards, path: str) -> list[ValueBounds]:
    stats = (shard.columns.get(path) for shard in shards)
    return [
        None if s is None or s.low is None or s.high is None else (s.low, s.high) for s in stats
    ]


def _mapped(spans: list[ValueBounds], source: Expr, value: Expr) -> list[ValueBounds]:
    """The bounds of `value`, given those of the field that it is a monotone function of."""
    bound = Column.new("bound", source.type)

    def over_bound(expr: Expr) -> Expr:
        return bound if expr == source else expr.map(over_bound)

    if not is_cheap(over_bound(value), bound):
        return [None] * len(spans)
    texts = (node.value for node in value.walk() if isinstance(node, Literal))
    has_zone = source.type.kind is not Kind.DATE and any(
        isinstance(text, str) and text != "UTC" for text in texts
    )
    slack = _CLOCK_CHANGE_MICROS if has_zone else 0
    text = expression_text(over_bound(value), [bound])
    known = _known_spans(sha256(f"{source.type.kind} {text}".encode()).digest())
    found = {span: known.get(span) for span in spans if span}
    if new := [span for span, mapped in found.items() if mapped is None]:
        ends = [end for low, high in new for end in (low - slack, high + slack)]
        table = pa.table({"x0": pa.array(ends, arrow_type(source.type))})
        if (result := compute(f"SELECT {text} FROM ends", ends=table)) is None:
            return [None] * len(spans)
        mapped = result.column(0).cast(pa.int32() if value.type.kind is Kind.DATE else pa.int64())
        pairs = zip(mapped[::2].to_pylist(), mapped[1::2].to_pylist(), strict=True)
        found.update((s, pair) for s, pair in zip(new, pairs, strict=True) if None not in pair)
        if len(known) + len(new) > _MAX_KNOWN_SPANS:
            known.clear()
        known.update(islice(found.items(), _MAX_KNOWN_SPANS))
    return [found[span] if span else None for span in spans]


@lru_cache(maxsize=16)
def _known_spans(_function: bytes) -> dict[ValueBounds, ValueBounds]:
    """What one function has made of shards' bounds. Each end of each query's window asks again."""
    return {}
