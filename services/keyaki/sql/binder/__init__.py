"""The binder: syntax nodes in, typed trees out.

A query's clauses are bound in the order they run. `tables` and `joins` make the `Names` that a FROM
clause brings into `Scope`. `scalars` binds expressions against them, and leaves a fresh column for
each aggregate and window, which the `Block` collects. `select` then stacks the relations that
compute those columns, and `grouping` rewrites what sits above an aggregate in terms of its keys.
"""

from collections.abc import Callable

from sqlglot import exp

from keyaki.core.types import Type
from keyaki.sql.binder import ddl, dml, scalars, scripts
from keyaki.sql.binder.queries import bind_nested, bind_result
from keyaki.sql.binder.scope import Context, Scope, error, located
from keyaki.sql.binder.types import bind_type
from keyaki.sql.catalog import Environment
from keyaki.sql.expressions import Expr
from keyaki.sql.functions import assign
from keyaki.sql.limits import bounded_recursion
from keyaki.sql.relations import Query
from keyaki.sql.statements import Statement
from keyaki.sql.syntax import nodes, parse_type_name
from keyaki.sql.syntax.nodes import Node

_STATEMENTS: dict[type[Node], Callable[[Node, Scope], Statement]] = {
    nodes.Query: bind_result,
    nodes.Finished: lambda node, _: node.this,
    nodes.Insert: dml.bind_insert,
    exp.Update: dml.bind_update,
    exp.Delete: dml.bind_delete,
    nodes.Merge: dml.bind_merge,
    nodes.Create: ddl.bind_create,
    nodes.Alter: ddl.bind_alter,
    nodes.Explain: scripts.bind_explain,
    nodes.Declare: scripts.bind_declare,
    nodes.Set: scripts.bind_set,
    nodes.ForIn: scripts.bind_for,
    nodes.Raise: scripts.bind_raise,
    nodes.Assert: scripts.bind_assert,
    nodes.Execute: scripts.bind_execute,
}


def _outermost(environment: Environment) -> Scope:
    return Scope(Context(environment, bind_nested, scalars.bind))


@bounded_recursion()
def bind_statement(node: Node, environment: Environment) -> Statement:
    with located(node):
        return _STATEMENTS[type(node)](node, _outermost(environment))


@bounded_recursion()
def bind_query(node: Node, environment: Environment) -> Query:
    if not isinstance(node, nodes.Query):
        raise error("Expected a query, but got another kind of statement", node)
    return bind_result(node, _outermost(environment))


@bounded_recursion()
def bind_expression(node: Node, environment: Environment, type_: Type | None = None) -> Expr:
    """With a type, the value as it would be assigned to a column of that type."""
    value = _outermost(environment).bind(node)
    with located(node):
        return value if type_ is None else assign(value, type_)


@bounded_recursion()
def bind_condition(node: Node, environment: Environment) -> Expr:
    return _outermost(environment).within("A condition").predicate(node)


@bounded_recursion()
def parse_type(text: str) -> Type:
    return bind_type(parse_type_name(text))
