"""Function calls: which kind a name is, its arguments, and the functions that read the clock."""

from collections.abc import Container, Sequence
from datetime import UTC

from sqlglot import exp

from keyaki.core.errors import QueryError, unsupported
from keyaki.core.types import DATE, DATETIME, INT64, STRING, TIME, TIMESTAMP
from keyaki.sql import functions
from keyaki.sql.binder.aggregates import bind_aggregate, bind_grouping, bind_window
from keyaki.sql.binder.scope import Scope, error
from keyaki.sql.binder.user_functions import inline
from keyaki.sql.expressions import Expr, Keyword, Literal
from keyaki.sql.syntax import nodes
from keyaki.sql.syntax.nodes import Node

CLOCK_FUNCTIONS = frozenset(
    ("CURRENT_DATE", "CURRENT_TIME", "CURRENT_DATETIME", "CURRENT_TIMESTAMP")
)

# Prefixes of built-in functions, which are never taken for datasets.
_NAMESPACES = ("NET", "HLL_COUNT", "KLL_QUANTILES", "KEYS", "AEAD", "OBJ")
_AGGREGATE_MODIFIERS = {
    "star": "An argument of *",
    "distinct": "DISTINCT",
    "where": "WHERE",
    "having": "HAVING MAX and HAVING MIN",
    "order": "ORDER BY",
    "limit": "LIMIT",
    "over": "An OVER clause",
}


def bind_call(node: Node, scope: Scope) -> Expr:
    path = node.name.split(".")
    safe = len(path) > 1 and path[0].upper() == "SAFE"
    path = path[safe:]
    name = ".".join(path).upper()
    is_builtin = len(path) > 1 and path[0].upper() in _NAMESPACES
    if not is_builtin and (function := scope.context.environment.catalog.function(path)):
        if safe:
            raise unsupported("SAFE with a user-defined function")
        _refuse_modifiers(node, name)
        return inline(node.name, function, *_arguments(node, (), scope), scope)
    if functions.is_aggregate(name) or functions.is_window_only(name):
        rule = bind_window if node.args.get("over") else bind_aggregate
        return rule(node, name, safe, scope)
    if name == "GROUPING":
        _refuse_modifiers(node, name)
        return bind_grouping(node, scope)
    args, named = _arguments(node, functions.keyword_positions(name), scope)
    if name in CLOCK_FUNCTIONS and not named:
        value = read_clock(name, args, scope)
    elif name == "SESSION_USER" and not node.expressions:
        scope.context.deterministic = False
        value = Literal(STRING, scope.context.environment.user)
    else:
        value = functions.resolve(".".join(path), args, named=named, safe=safe)
    _refuse_modifiers(node, name)
    if functions.is_volatile(name):
        scope.context.deterministic = False
        scope.context.has_volatile_calls = True
    return value


def _refuse_modifiers(node: Node, name: str) -> None:
    for key, modifier in _AGGREGATE_MODIFIERS.items():
        if node.args.get(key):
            raise QueryError(f"{modifier} is not allowed for the scalar function {name}")
    if "ignore_nulls" in node.args:
        raise QueryError("IGNORE NULLS and RESPECT NULLS are not supported on scalar functions")


def _arguments(
    node: Node, keywords: Container[int], scope: Scope
) -> tuple[list[Expr], dict[str, Expr]]:
    args: list[Expr] = []
    named: dict[str, Expr] = {}
    for argument in node.expressions:
        if isinstance(argument, exp.Kwarg):
            if argument.name.lower() in named:
                raise error(f"Named argument {argument.name} is given more than once", argument)
            named[argument.name.lower()] = scope.bind(argument.expression)
        elif named:
            raise error("Named arguments must be the last arguments of a function call", argument)
        elif len(args) in keywords:
            args.append(_keyword(argument))
        elif len(args) + 1 in keywords and _is_simple_interval(argument):
            count, part = map(scope.bind, argument.expressions)
            is_text = isinstance(count, Literal) and count.type == STRING  # INTERVAL '1' DAY
            args += (functions.cast(count, INT64) if is_text else count, part)
        else:
            args.append(scope.bind(argument))
    return args, named


def _is_simple_interval(node: Node) -> bool:
    return (
        isinstance(node, nodes.Operator) and node.name == "$interval" and len(node.expressions) == 2
    )


def _keyword(node: Node) -> Keyword:
    if isinstance(node, exp.Identifier):
        return Keyword.of(node.name.upper())
    if isinstance(node, nodes.Call) and len(node.expressions) == 1:
        _refuse_modifiers(node, node.name)
        return Keyword.of(f"{node.name.upper()}({_keyword(node.expressions[0]).word})")
    raise error("A valid date part name is required", node)


def read_clock(name: str, args: Sequence[Expr], scope: Scope) -> Expr:
    """A literal, so that every slot and every attempt sees the same moment."""
    scope.context.deterministic = False
    now = scope.context.environment.now.astimezone(UTC)
    kind = name.removeprefix("CURRENT_")
    if not args:
        return {
            "DATE": Literal(DATE, now.date()),
            "TIME": Literal(TIME, now.time()),
            "DATETIME": Literal(DATETIME, now.replace(tzinfo=None)),
            "TIMESTAMP": Literal(TIMESTAMP, now),
        }[kind]
    if kind == "TIMESTAMP" or len(args) > 1 or not functions.can_coerce(args[0], STRING):
        given = ", ".join(str(argument.type) for argument in args)
        raise QueryError(f"No matching signature for function {name} for argument types: {given}")
    return functions.resolve(kind, [Literal(TIMESTAMP, now), *args])
