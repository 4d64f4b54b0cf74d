"""GoogleSQL: from a user's text to typed trees, with no I/O but the caller's `Catalog`.

`parse` splits a script into syntax nodes (syntax/). `bind_statement` resolves one node's names and
types (binder/, with functions/ for signatures) and gives a `Query` over relations.py and
expressions.py, or another of statements.py. No text of the user's is passed on as SQL.
"""

from keyaki.sql.binder import (
    bind_condition,
    bind_expression,
    bind_query,
    bind_statement,
    parse_type,
)
from keyaki.sql.syntax import parse, parse_expression
from keyaki.sql.syntax.nodes import Node, position, statement_text, table_paths

__all__ = [
    "Node",
    "bind_condition",
    "bind_expression",
    "bind_query",
    "bind_statement",
    "parse",
    "parse_expression",
    "parse_type",
    "position",
    "statement_text",
    "table_paths",
]
