"""The statements of scripts that hold expressions or queries."""

from collections.abc import Sequence

from sqlglot import exp

from keyaki.core.errors import unsupported
from keyaki.core.types import STRING, Type, struct
from keyaki.sql import statements
from keyaki.sql.binder.names import fields_of
from keyaki.sql.binder.queries import bind_result
from keyaki.sql.binder.scope import Scope, error
from keyaki.sql.binder.trees import typed
from keyaki.sql.binder.types import bind_type
from keyaki.sql.expressions import Expr, Literal
from keyaki.sql.functions import coerce
from keyaki.sql.syntax.nodes import Node, position


def bind_explain(node: Node, scope: Scope) -> statements.Explain:
    return statements.Explain(bind_result(node.this, scope), node.args["analyze"])


def _names(listed: Sequence[Node]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for node in listed:
        if node.name.lower() in names:
            raise error(f"Variable '{node.name}' is named more than once", node)
        names[node.name.lower()] = None
    return tuple(names)


def bind_declare(node: Node, scope: Scope) -> statements.Declare:
    for name in node.expressions:
        if name.name.lower() in scope.context.environment.variables:
            raise error(f"Variable '{name.name}' redeclaration", name)
    declared, default = node.args["type"], node.args["default"]
    scope = scope.within("DECLARE's DEFAULT")
    if declared is None:
        value = typed(scope.bind(default))
        value = coerce(value, value.type.logical())
    else:
        type_ = bind_type(declared)
        value = scope.bind_as(default, type_) if default else Literal(type_, None)
    return statements.Declare(_names(node.expressions), value.type, value)


def _variable_type(node: Node, scope: Scope) -> Type:
    if (
        isinstance(node, exp.SessionParameter)
        and node.name.lower() not in scope.context.environment.variables
    ):
        raise unsupported(f"Setting {node.name}", position(node))
    if variable := scope.context.environment.variables.get(node.name.lower()):
        return variable.type.logical()
    raise error(f"Undeclared variable: {node.name}", node)


def bind_set(node: Node, scope: Scope) -> statements.Set:
    names = _names(node.expressions)
    types = [_variable_type(name, scope) for name in node.expressions]
    scope = scope.within("SET's value")
    if not node.args["several"]:
        return statements.Set(names, scope.bind_as(node.this, types[0]))
    value = scope.bind_as(node.this, struct(zip(names, types, strict=True)))
    return statements.Set(names, value if len(names) > 1 else fields_of(value)[0].value)


def bind_for(node: Node, scope: Scope) -> statements.ForIn:
    if node.name.lower() in scope.context.environment.variables:
        raise error(f"Variable '{node.name}' redeclaration", node)
    query = bind_result(node.args["query"], scope)
    return statements.ForIn(node.name.lower(), query, node.args["body"], node.args["label"])


def bind_raise(node: Node, scope: Scope) -> statements.Raise:
    return statements.Raise(scope.within("RAISE's MESSAGE").bind_as(node.this, STRING))


def bind_assert(node: Node, scope: Scope) -> statements.Assert:
    return statements.Assert(scope.within("ASSERT").predicate(node.this), node.args["message"])


def bind_execute(node: Node, scope: Scope) -> statements.ExecuteImmediate:
    scope = scope.within("EXECUTE IMMEDIATE")
    for name in node.args["into"]:
        _variable_type(name, scope)
    using: dict[str | int, Expr] = {}
    for index, item in enumerate(node.args["using"]):
        is_named = isinstance(item, exp.Alias)
        key = item.alias.lower() if is_named else index
        if key in using or is_named != isinstance(node.args["using"][0], exp.Alias):
            raise error("USING needs a different name for each value, or no names at all", item)
        using[key] = typed(scope.bind(item.this if is_named else item))
    return statements.ExecuteImmediate(
        scope.bind_as(node.this, STRING), _names(node.args["into"]), using
    )
