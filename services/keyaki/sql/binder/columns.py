"""Column definitions: a type with its parameters, NOT NULL, DEFAULT and OPTIONS."""

from msgspec.structs import replace

from keyaki.core.errors import unsupported
from keyaki.core.tables import Field, Mode
from keyaki.core.types import Kind
from keyaki.sql.binder.scope import error
from keyaki.sql.binder.types import bind_type
from keyaki.sql.syntax import nodes
from keyaki.sql.syntax.nodes import Node, position

_MAX_INTEGER_DIGITS, _MAX_SCALE = 29, 9


def bind_field_type(name: str, node: Node) -> Field:
    """A column with this type, its parameters, and whatever its nested fields declare."""
    field = Field.of(name, bind_type(node, parameters=True))
    if field.mode is Mode.REPEATED:
        node = node.args["members"][0].args["type"]
    field = replace(field, fields=tuple(map(bind_field, node.args["members"])))
    match field.kind, node.args["parameters"]:
        case _, []:
            return field
        case Kind.STRING | Kind.BYTES, [length] if length > 0:
            return replace(field, max_length=length)
        case Kind.NUMERIC, [precision, *rest] if len(rest) <= 1:
            scale = rest[0] if rest else 0
            if scale <= _MAX_SCALE and max(1, scale) <= precision <= scale + _MAX_INTEGER_DIGITS:
                return replace(field, precision=precision, scale=scale)
            raise error(
                "In NUMERIC(P, S), S must be between 0 and 9, and P between max(S, 1) and S + 29",
                node,
            )
    raise error(f"Invalid parameters for type {field.kind}", node)


def bind_field(member: Node) -> Field:
    if not member.name:
        raise error("The fields of a STRUCT column must be named", member)
    field = bind_field_type(member.name, member.args["type"])
    if member.args.get("not_null"):
        if field.mode is Mode.REPEATED:
            raise error(f"NOT NULL cannot be applied to the ARRAY column {field.name}", member)
        field = replace(field, mode=Mode.REQUIRED)
    if default := member.args.get("default"):
        if isinstance(member.parent, nodes.TypeName):
            raise error("A default value cannot be set for a field of a STRUCT", default)
        field = replace(field, default=nodes.statement_text(default))
    return described(field, member)


def described(field: Field, member: Node) -> Field:
    for option in member.args.get("options") or ():
        if option.alias.lower() != "description":
            raise unsupported(f"The column option {option.alias}", position(option))
        value = option.this
        if not isinstance(value, nodes.Constant) or not isinstance(value.this, str | None):
            raise error("A column's description must be a string literal", value)
        field = replace(field, description=value.this)
    return field
