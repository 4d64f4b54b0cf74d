"""The syntax nodes that sqlglot lacks, or has in another shape. Names in them are plain strings."""

from sqlglot import exp

from keyaki.core.errors import Position

Node = exp.Expr


def position(node: Node) -> Position:
    place: Position = node.meta["position"]
    return place


def statement_text(node: Node) -> str:
    return str(node.meta["text"])


def table_paths(node: Node) -> set[tuple[str, ...]]:
    """A guess at the tables that a statement reads. Only the binder can tell for sure."""
    sources = list(node.find_all(Table, exp.CTE))
    aliases = {source.alias.lower() for source in sources}
    tables = (s for s in sources if isinstance(s, Table) and not s.args.get("as_of"))
    return {tuple(t.args["path"]) for t in tables if t.args["path"][0].lower() not in aliases}


def _args(names: str) -> dict[str, bool]:
    return dict.fromkeys(names.split(), False)


class TypeName(exp.Expression):
    """An ARRAY has one member, without a name. `parameters` are those of NUMERIC(10, 2)."""

    arg_types = _args("this members parameters")


class Member(exp.Expression):
    """A field of a type, a column of a table, or a parameter of a function."""

    arg_types = _args("this type not_null default options")


class Constant(exp.Expression):
    """None, a bool, an int, a str, bytes, or a Decimal for a FLOAT64 as it was written."""

    arg_types = _args("this")


class TypedConstant(exp.Expression):
    arg_types = _args("this type")


class Operator(exp.Expression):
    """Anything that is a call of one of the `$` functions: a + b, CASE, EXTRACT, a[i]."""

    arg_types = _args("this expressions")


class Call(exp.Expression):
    """A function's name and arguments, with whatever an aggregate or a window may add."""

    arg_types = _args("this expressions star distinct ignore_nulls where having order limit over")


class Cast(exp.Expression):
    arg_types = _args("this type safe format zone")


class Constructor(exp.Expression):
    """`this` is ARRAY or STRUCT."""

    arg_types = _args("this type expressions")


class Nested(exp.Expression):
    """A subquery in an expression. `this` is a `SubqueryKind`'s value."""

    arg_types = _args("this query operand")


class Let(exp.Expression):
    """WITH(a AS 1, a + a)."""

    arg_types = _args("this expressions")


class Star(exp.Expression):
    arg_types = _args("this excepted replaced")


class Bound(exp.Expression):
    """One end of a window's frame. `this` is an `Edge`'s value."""

    arg_types = _args("this offset")


class Window(exp.Expression):
    """`this` names the window that it builds on."""

    arg_types = _args("this alias partition order unit start end")


class Table(exp.Expression):
    """A table, a WITH query or, in `FROM t, t.items`, an array. `this` is its implied alias."""

    arg_types = _args("this path alias as_of offset")


class Joined(exp.Expression):
    arg_types = _args("this joins")


class Pivot(exp.Expression):
    arg_types = _args("this expressions key values alias")


class Unpivot(exp.Expression):
    """Each of `groups` is an `exp.Tuple` of columns, under an `exp.Alias` if it has a label."""

    arg_types = _args("this expressions key groups include_nulls alias")


class Sample(exp.Expression):
    arg_types = _args("this percent")


class Query(exp.Expression):
    arg_types = _args("with_ this order limit pipes")


class SetOperation(exp.Expression):
    """All the operands of a run of one operator. `mode` is None when columns match by position."""

    arg_types = _args("this distinct mode columns expressions")


class Pipe(exp.Expression):
    """EXTEND, SET, DROP, RENAME, AGGREGATE, DISTINCT, AS. Other pipes use their clause's node."""

    arg_types = _args("this expressions group windows ordered")


class Insert(exp.Expression):
    """In a MERGE it has no table, and for INSERT ROW no rows."""

    arg_types = _args("this columns rows query")


class Merge(exp.Expression):
    arg_types = _args("this using on expressions")


class When(exp.Expression):
    arg_types = _args("this condition then")


class Create(exp.Expression):
    """`this` is an `ObjectKind`'s value, and `sql` the text of a view."""

    arg_types = _args(
        "this path or_replace temporary if_not_exists options columns "
        "like copy partition cluster query returns body sql"
    )


class Alter(exp.Expression):
    arg_types = _args("this path if_exists expressions")


class ColumnChange(exp.Expression):
    """`this` says what is set: DEFAULT, TYPE or OPTIONS."""

    arg_types = _args("this column if_exists value")


class Finished(exp.Expression):
    """A statement, or a part of one, that has nothing to bind."""

    arg_types = _args("this")


class Explain(exp.Expression):
    arg_types = _args("this analyze")


class Declare(exp.Expression):
    arg_types = _args("expressions type default")


class Set(exp.Expression):
    arg_types = _args("this expressions several")


class ForIn(exp.Expression):
    arg_types = _args("this query body label")


class Raise(exp.Expression):
    arg_types = _args("this")


class Assert(exp.Expression):
    arg_types = _args("this message")


class Execute(exp.Expression):
    arg_types = _args("this into using")
