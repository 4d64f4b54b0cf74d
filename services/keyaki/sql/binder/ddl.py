"""CREATE and ALTER."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlglot import exp

from keyaki.core.errors import QueryError
from keyaki.core.tables import Field
from keyaki.core.types import Kind, Type, array, struct
from keyaki.sql import statements
from keyaki.sql.binder.columns import bind_field, bind_field_type, described
from keyaki.sql.binder.dml import assign_columns
from keyaki.sql.binder.layout import bind_clustering, bind_partitioning
from keyaki.sql.binder.names import Named, Names, under_own_names
from keyaki.sql.binder.queries import bind_columns
from keyaki.sql.binder.scope import Context, Scope, error, located
from keyaki.sql.binder.tables import bind_as_of
from keyaki.sql.binder.trees import is_constant, select
from keyaki.sql.binder.types import bind_type
from keyaki.sql.binder.user_functions import bind_function_body
from keyaki.sql.catalog import SqlFunction
from keyaki.sql.expressions import Column
from keyaki.sql.relations import Query
from keyaki.sql.statements import ObjectKind, Options
from keyaki.sql.syntax import nodes
from keyaki.sql.syntax.nodes import Node, statement_text


def _options(listed: Sequence[Node], scope: Scope) -> Options:
    options: Options = {}
    for option in listed:
        value = scope.within("OPTIONS").bind(option.this)
        if option.alias.lower() in options:
            raise error(f"Duplicate option specified for '{option.alias}'", option)
        if not is_constant(value):
            raise error(f"The option {option.alias} must be a constant expression", option)
        options[option.alias.lower()] = value
    return options


def _detached(scope: Scope) -> Scope:
    """For text that is stored and bound again later, when no variables or parameters exist."""
    context = scope.context
    environment = replace(context.environment, variables={}, parameters={})
    return Scope(Context(environment, context.bind_query, context.bind_scalar))


def bind_create(node: Node, scope: Scope) -> statements.Ddl:
    kind, args = node.this, node.args
    if args["or_replace"] and args["if_not_exists"]:
        raise QueryError(f"CREATE {kind} cannot have both OR REPLACE and IF NOT EXISTS")
    if args["temporary"] and kind in (ObjectKind.SCHEMA, ObjectKind.VIEW):
        raise QueryError(f"CREATE TEMP {kind} is not supported")
    common: dict[str, Any] = {
        k: args[k] for k in ("path", "or_replace", "if_not_exists", "temporary")
    }
    common["options"] = _options(args["options"], scope)
    if kind is ObjectKind.SCHEMA:
        return statements.CreateSchema(**common)
    if kind is ObjectKind.FUNCTION:
        return statements.CreateFunction(function=_function(node, scope), **common)
    if kind is ObjectKind.VIEW:
        return statements.CreateView(sql=args["sql"], fields=_view_fields(node, scope), **common)
    if copy := args.get("copy"):
        return statements.CopyTable(
            source=copy.args["path"], as_of=bind_as_of(copy, scope), **common
        )
    fields, query = _table_contents(node, scope)
    return statements.CreateTable(
        fields=fields,
        partitioning=bind_partitioning(args["partition"], fields) if "partition" in args else None,
        clustering=bind_clustering(args.get("cluster", ()), fields),
        query=query,
        like=args["like"].args["path"] if "like" in args else None,
        **common,
    )


def _check_names(fields: Sequence[Field], statement: str) -> None:
    seen: set[str] = set()
    for number, field in enumerate(fields, 1):
        if not field.name:
            raise QueryError(f"{statement} columns must be named, but column {number} has no name")
        if field.name.lower() in seen:
            raise QueryError(f"{statement} has columns with duplicate name {field.name}")
        seen.add(field.name.lower())


def _with_named_fields(type_: Type) -> Type:
    if type_.kind is Kind.ARRAY:
        return array(_with_named_fields(type_.element))
    if type_.kind is not Kind.STRUCT:
        return type_
    members = enumerate(type_.members, 1)
    return struct((m.name or f"_field_{i}", _with_named_fields(m.type)) for i, m in members)


def _fields_of(columns: Sequence[Named]) -> tuple[Field, ...]:
    return tuple(Field.of(column.name, _with_named_fields(column.value.type)) for column in columns)


def _column(member: Node, scope: Scope) -> Field:
    field = bind_field(member)
    if default := member.args.get("default"):
        _check_default(default, scope)
        _detached(scope).bind_as(default, field.type, f"The default value of {field.name}")
    return field


def _check_default(node: Node, scope: Scope) -> None:
    if not is_constant(_detached(scope).within("a default value").bind(node)):
        raise error("A default value cannot have a subquery", node)


def _table_contents(node: Node, scope: Scope) -> tuple[tuple[Field, ...], Query | None]:
    fields = tuple(_column(member, scope) for member in node.args.get("columns", ()))
    if like := node.args.get("like"):
        with located(like):
            source = scope.context.environment.catalog.table(like.args["path"], None)
        fields = _fields_of(under_own_names(source.columns))
    query = node.args.get("query")
    table = bind_columns(query, scope) if query else None
    fields = fields or _fields_of(table.names.columns if table else ())
    if not fields:
        raise QueryError("No column definitions in CREATE TABLE")
    _check_names(fields, "CREATE TABLE")
    if query is None or table is None:
        return fields, None
    names = tuple(field.name for field in fields)
    columns = [Column.new(field.name, field.type) for field in fields]
    relation = select(table.relation, assign_columns(table.names.columns, columns, query), names)
    return fields, Query(relation, names, scope.context.deterministic)


def _view_fields(node: Node, scope: Scope) -> tuple[Field, ...]:
    fields = _fields_of(bind_columns(node.args["query"], _detached(scope)).names.columns)
    if listed := node.args.get("columns"):
        if len(listed) != len(fields):
            raise error(
                f"The view names {len(listed)} columns, but its query has {len(fields)}", listed[0]
            )
        pairs = zip(listed, fields, strict=True)
        fields = tuple(described(Field.of(name.name, field.type), name) for name, field in pairs)
    _check_names(fields, "CREATE VIEW")
    return fields


def _function(node: Node, scope: Scope) -> SqlFunction:
    listed, returns, body = node.args["columns"], node.args.get("returns"), node.args["body"]
    parameters = tuple(
        (p.name, bind_type(p.args["type"]) if p.args["type"] else None) for p in listed
    )
    if len({name.lower() for name, _ in parameters}) < len(parameters):
        raise error("Duplicate argument name in CREATE FUNCTION", listed[0])
    function = SqlFunction(
        parameters, bind_type(returns) if returns else None, statement_text(body)
    )
    # A body with ANY TYPE can only be checked where it is called.
    arguments = [Column.new(name, type_) for name, type_ in parameters if type_]
    if len(arguments) == len(parameters):
        bind_function_body(body, function, Names(under_own_names(arguments)), scope)
    return function


def bind_alter(node: Node, scope: Scope) -> statements.Alter:
    actions = tuple(_alteration(action, scope) for action in node.expressions)
    return statements.Alter(node.this, node.args["path"], node.args["if_exists"], actions)


def _alteration(node: Node, scope: Scope) -> statements.Alteration:
    if isinstance(node, nodes.Finished):
        action: statements.Alteration = node.this
        return action
    if isinstance(node, exp.Properties):
        return statements.SetOptions(_options(node.expressions, scope))
    if isinstance(node, exp.ColumnDef):
        return statements.AddColumn(_column(node.this, scope), node.args["exists"])
    column, if_exists, value = (node.args[key] for key in ("column", "if_exists", "value"))
    if node.this == "OPTIONS":
        return statements.SetColumnOptions(column, if_exists, _options(value, scope))
    if node.this == "TYPE":
        return statements.SetDataType(column, if_exists, bind_field_type(column, value))
    _check_default(value, scope)
    return statements.SetDefault(column, if_exists, statement_text(value))
