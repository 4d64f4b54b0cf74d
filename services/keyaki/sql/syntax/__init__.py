"""Our sqlglot dialect: text in, syntax nodes out.

sqlglot's own rules read every dialect at once. They let `CASE WHEN a b END` pass, turn a JOIN with
no ON into a cross join, bind `|` and `&` alike, reorder pipe operators and give up on scripts. So
the dialect keeps sqlglot's tokenizer, parser base and trees, and states GoogleSQL's rules itself,
one layer to a file, each extending the last: base, types, operators, calls, operands, tables,
queries, pipes, dml, ddl, scripts.
"""

from keyaki.sql.limits import bounded_recursion
from keyaki.sql.syntax.nodes import Node
from keyaki.sql.syntax.scripts import ScriptParser


@bounded_recursion()
def parse(text: str) -> list[Node]:
    """The statements of a script, at least one."""
    parser = ScriptParser(text)
    return parser.whole(parser.script)


@bounded_recursion()
def parse_expression(text: str) -> Node:
    parser = ScriptParser(text)
    return parser.whole(parser.expr)


@bounded_recursion()
def parse_type_name(text: str) -> Node:
    parser = ScriptParser(text)
    return parser.whole(parser.type_name)
