"""The FROM clause: tables, joins, PIVOT, UNPIVOT and TABLESAMPLE."""

from collections.abc import Callable

from sqlglot import TokenType, exp

from keyaki.core.errors import unsupported
from keyaki.sql.syntax import nodes
from keyaki.sql.syntax.nodes import Node
from keyaki.sql.syntax.operands import OperandParser

_JOIN_WORDS = ("JOIN", "INNER", "CROSS", "LEFT", "RIGHT", "FULL", "NATURAL")
_PATH_TOKENS = (TokenType.VAR, TokenType.NUMBER, TokenType.DASH, TokenType.DOT, TokenType.STAR)


class TableParser(OperandParser):
    def set_operator_at(self, index: int) -> bool:
        raise NotImplementedError

    def path(self) -> tuple[str, ...]:
        """A name such as my-project.2024_logs.events_*, in which any part may be in backticks."""
        start = self.here
        if not self.is_name(self._curr):
            self.unexpected()
        text = ""
        while not text or text.endswith(".") or self.at(".") or self._continues_path():
            if self._curr.token_type is TokenType.IDENTIFIER:
                text += self.name()
            elif self._curr.token_type in _PATH_TOKENS:
                text += self._curr.text
                self._advance()
            else:
                self.unexpected()
        parts = tuple(text.split("."))
        if not all(parts):
            raise self.error("Invalid empty identifier", start)
        return parts

    def _continues_path(self) -> bool:
        unquoted = self._prev.token_type is not TokenType.IDENTIFIER
        return self.adjacent and unquoted and self._curr.token_type in _PATH_TOKENS

    def from_clause(self) -> Node:
        start, first = self.here, self.from_item()
        joins: list[Node] = []
        after_comma = False
        while True:
            place = self.here
            if self.accept(","):
                after_comma = True
                joins.append(self.node(exp.Join, place, this=self.from_item(), kind="CROSS"))
            elif self.at_join():
                if after_comma and self.word in ("RIGHT", "FULL"):
                    raise self.error(
                        f"{self.word} JOIN must be parenthesized when following a comma join. "
                        "Also, if the preceding comma join is a correlated CROSS JOIN that "
                        "unnests an array, then CROSS JOIN syntax must be used in place of the "
                        "comma join"
                    )
                joins.append(self.join())
            elif joins and self.word in ("ON", "USING"):
                self._nest_joins(joins)
            else:
                return self.node(nodes.Joined, start, this=first, joins=joins) if joins else first

    def _nest_joins(self, joins: list[Node]) -> None:
        """In `a JOIN b JOIN c ON x ON y`, the second condition makes b and c one operand."""
        inner: list[Node] = []
        while joins and (joins[-1].text("kind") == "CROSS" or _has_condition(joins[-1])):
            inner.insert(0, joins.pop())
        if not joins:
            self.unexpected()
        outer = joins[-1]
        outer.set("this", self.node(nodes.Joined, self.here, this=outer.this, joins=inner))
        self._join_condition(outer)

    def at_join(self) -> bool:
        return self.word in _JOIN_WORDS and not self.set_operator_at(self._index)

    def join(self) -> Node:
        start = self.here
        if self.at("NATURAL"):
            self.refuse("NATURAL JOIN")
        kind = self.accept_any("INNER", "CROSS", "LEFT", "RIGHT", "FULL") or "INNER"
        if kind not in ("INNER", "CROSS"):
            self.accept("OUTER")
        self.expect("JOIN")
        if self.at("EACH") and (self.is_name(self._next) or self.peek() in ("(", "UNNEST")):
            self._advance()
        join = self.node(exp.Join, start, this=self.from_item(), kind=kind)
        if kind != "CROSS":
            self._join_condition(join)
        return join

    def _join_condition(self, join: Node) -> None:
        if self.accept("ON"):
            join.set("on", self.expr())
        elif self.accept("USING"):
            join.set("using", self.wrapped_list(self.identifier))

    def from_item(self) -> Node:
        start = self.here
        item: Node
        if self.accept("UNNEST"):
            array = self.wrapped_list(self.expr)
            if len(array) > 1:
                self.refuse("UNNEST of several arrays")
            alias, offset = self._table_alias(), self._offset()
            item = self.node(exp.Unnest, start, expressions=array, alias=alias, offset=offset)
        elif self.at_subquery():
            query = self.wrapped(self.query)
            item = self.node(exp.Subquery, start, this=query, alias=self._table_alias())
        elif self.at("("):
            item = self.wrapped(self.from_clause)
            if not isinstance(item, nodes.Joined):
                raise self.error('Expected keyword JOIN but got ")"', self._prev.start)
        elif self.at("LATERAL"):
            self.refuse("LATERAL")
        elif self.at("["):
            self.refuse("Legacy SQL")
        else:
            item = self.table()
        while self.at_table_operator():
            item = self.table_operator(item)
        return item

    def table_name(self) -> Node:
        start, path = self.here, self.path()
        is_quoted = self._prev.token_type is TokenType.IDENTIFIER
        last = self._prev.text if is_quoted and "." in self._prev.text else path[-1]
        return self.node(nodes.Table, start, this=last, path=path)

    def table(self) -> Node:
        table = self.table_name()
        if self.at("("):
            path = table.args["path"]
            is_model = path[0].upper() in ("ML", "AI")
            feature = "BigQuery ML" if is_model else f"Table-valued function {'.'.join(path)}"
            raise unsupported(feature, nodes.position(table))
        table.set("as_of", self.as_of())
        table.set("alias", self._table_alias())
        table.set("offset", self._offset())
        table.set("as_of", table.args.get("as_of") or self.as_of())
        return table

    def as_of(self) -> Node | None:
        if not (self.accept("FOR", "SYSTEM_TIME") or self.accept("FOR", "SYSTEM", "TIME")):
            return None
        self.expect("AS", "OF")
        return self.expr()

    def _table_alias(self) -> str | None:
        return None if self.at_table_operator() else self.alias()

    def _offset(self) -> str | None:
        return (self.alias() or "offset") if self.accept("WITH", "OFFSET") else None

    def at_table_operator(self) -> bool:
        if self.word in ("PIVOT", "UNPIVOT", "MATCH_RECOGNIZE"):
            return self.peek() in ("(", "INCLUDE", "EXCLUDE")
        return self.at("TABLESAMPLE")

    def table_operator(self, source: Node | None) -> Node:
        """After |> it has no source of its own."""
        if self.at("MATCH_RECOGNIZE"):
            self.refuse("MATCH_RECOGNIZE")
        rule = {"PIVOT": self._pivot, "UNPIVOT": self._unpivot, "TABLESAMPLE": self._sample}
        start = self.here
        operator = rule[self.expect_any(*rule)](start)
        operator.set("this", source)
        return operator

    def expr_with_alias(self) -> Node:
        return self.aliased(self.here, self.expr(), self.alias())

    def _pivot(self, start: int) -> Node:
        self.expect("(")
        aggregates = self.listed(self.expr_with_alias)
        self.expect("FOR")
        key = self.comparand()
        self.expect("IN")
        values = self.wrapped_list(self.expr_with_alias)
        self.expect(")")
        alias = self._table_alias()
        return self.node(
            nodes.Pivot, start, expressions=aggregates, key=key, values=values, alias=alias
        )

    def _unpivot(self, start: int) -> Node:
        unpivot = self.node(nodes.Unpivot, start, include_nulls=self.accept("INCLUDE", "NULLS"))
        if not unpivot.args["include_nulls"]:
            self.accept("EXCLUDE", "NULLS")
        self.expect("(")
        unpivot.set("expressions", self._one_or_more(self.identifier))
        self.expect("FOR")
        unpivot.set("key", self.name())
        self.expect("IN")
        unpivot.set("groups", self.wrapped_list(self._unpivot_group))
        self.expect(")")
        unpivot.set("alias", self._table_alias())
        return unpivot

    def _one_or_more(self, rule: Callable[[], Node]) -> list[Node]:
        return self.wrapped_list(rule) if self.at("(") else [rule()]

    def _unpivot_group(self) -> Node:
        start = self.here
        group = self.node(exp.Tuple, start, expressions=self._one_or_more(self.expr))
        has_label = self.accept("AS") or self.word not in (",", ")")
        return self.aliased(start, group, self.expr() if has_label else None)

    def _sample(self, start: int) -> Node:
        if self.word in ("BERNOULLI", "RESERVOIR"):
            self.refuse(f"TABLESAMPLE {self.word}")
        self.expect("SYSTEM", "(")
        percent = self.expr()
        self.expect("PERCENT", ")")
        if self.at("REPEATABLE"):
            self.refuse("TABLESAMPLE with REPEATABLE")
        return self.node(nodes.Sample, start, percent=percent)


def _has_condition(join: Node) -> bool:
    return bool(join.args.get("on") or join.args.get("using"))
