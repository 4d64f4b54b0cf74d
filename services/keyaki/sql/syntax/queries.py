"""Queries: WITH, SELECT and its clauses, set operations, ORDER BY and LIMIT."""

from collections.abc import Callable

from sqlglot import exp

from keyaki.sql.syntax import nodes
from keyaki.sql.syntax.nodes import Node
from keyaki.sql.syntax.tables import TableParser

_SET_OPERATORS = ("UNION", "INTERSECT", "EXCEPT")
_AFTER_A_QUERY = (")", "ORDER", "LIMIT", "|>")
_AFTER_A_LIST = (*_AFTER_A_QUERY, *_SET_OPERATORS, ";", "FROM", "WHERE", "GROUP", "WINDOW")


class QueryParser(TableParser):
    def pipe(self) -> Node:
        raise NotImplementedError

    def at_subquery(self) -> bool:
        """Tells ((SELECT 1) UNION ALL ...) from ((SELECT 1) + 1) and ((SELECT 1) JOIN ...)."""
        index, words = self._index, self._words
        if words[index] != "(":
            return False
        while words[index + 1] == "(":
            index += 1
            after = self._closers.get(index, index) + 1
            goes_on = words[after] in _AFTER_A_QUERY or self.set_operator_at(after)
            if not goes_on and not self._is_aliased_query(index):
                return False
        first, second = words[index + 1 : index + 3]
        return first in ("SELECT", "FROM") or (first == "WITH" and second != "(")

    def _is_aliased_query(self, index: int) -> bool:
        """As in `(SELECT ...) AS t |> ...`, which needs no FROM."""
        if self._words[index] != "(":
            return False
        after = self._closers.get(index, index) + 1
        return self._words[after] == "AS" and self._words[after + 2] == "|>"

    def set_operator_at(self, index: int) -> bool:
        index += self._words[index] in ("INNER", "LEFT", "FULL")
        index += self._words[index] == "OUTER"
        return self._words[index] in _SET_OPERATORS

    def query(self) -> Node:
        query = self.node(nodes.Query, self.here, with_=self.with_clause())
        if self.accept("FROM"):
            query.set("this", self.node(exp.From, self.here, this=self.from_clause()))
        elif self._is_aliased_query(self._index):
            query.set("this", self.node(exp.From, self.here, this=self.from_item()))
        else:
            query.set("this", self._set_operation())
            query.set("order", self.order_by())
            query.set("limit", self.limit())
        while self.accept("|>"):
            query.append("pipes", self.pipe())
        return query

    def with_clause(self) -> Node | None:
        start = self.here
        if not self.accept("WITH"):
            return None
        recursive = self.accept("RECURSIVE")
        entries = [self._with_entry()]
        while self.accept(",") and self.word != "|>":
            entries.append(self._with_entry())
        return self.node(exp.With, start, expressions=entries, recursive=recursive)

    def _with_entry(self) -> Node:
        start, name = self.here, self.name()
        self.expect("AS")
        return self.node(exp.CTE, start, this=self.wrapped(self.query), alias=name)

    def limit(self) -> Node | None:
        start = self.here
        if not self.accept("LIMIT"):
            return None
        count = self.expr()
        offset = self.expr() if self.accept("OFFSET") else None
        return self.node(exp.Limit, start, expression=count, offset=offset)

    def _set_operation(self) -> Node:
        first = self._set_operand()
        if not self.set_operator_at(self._index):
            return first
        operation = self.set_operator()
        operands = [first, self._set_operand()]
        while self.set_operator_at(self._index):
            start = self.here
            if self.set_operator().args != operation.args:
                raise self.error(
                    "Different set operations cannot be used in the same query without using "
                    "parentheses for grouping",
                    start,
                )
            operands.append(self._set_operand())
        operation.set("expressions", operands)
        return operation

    def _set_operand(self) -> Node:
        if self.word not in ("(", "SELECT"):
            self.expect_any("(", "SELECT", "WITH")
            raise self.error("Unexpected keyword WITH", self._prev.start)
        return self.wrapped(self.query) if self.at("(") else self._select()

    def set_operator(self) -> Node:
        start = self.here
        mode = self.accept_any("INNER", "LEFT", "FULL")
        if mode != "INNER" and self.accept("OUTER"):
            mode = mode or "FULL"
        operator = self.expect_any(*_SET_OPERATORS)
        distinct = self.expect_any("ALL", "DISTINCT") == "DISTINCT"
        if not distinct and operator != "UNION":
            self.refuse(f"{operator} ALL")
        has_list = False
        if self.accept("BY", "NAME"):
            mode, has_list = mode or "STRICT", self.accept("ON")
        elif mode is None and self.accept("STRICT", "CORRESPONDING"):
            mode, has_list = "STRICT", self.accept("BY")
        elif self.accept("CORRESPONDING"):
            mode, has_list = mode or "INNER", self.accept("BY")
        elif mode:
            raise self.error(f"{mode} in set operations needs BY NAME or CORRESPONDING", start)
        columns = tuple(self.wrapped_list(self.name)) if has_list else ()
        return self.node(
            nodes.SetOperation, start, this=operator, distinct=distinct, mode=mode, columns=columns
        )

    def select_clause(self) -> Node:
        start = self.here
        self.expect("SELECT")
        if self.at("WITH") and self.peek() != "(":
            self.refuse(f"SELECT WITH {self.peek()}")
        distinct = self.accept_any("ALL", "DISTINCT") == "DISTINCT"
        kind = self.expect_any("STRUCT", "VALUE") if self.accept("AS") else None
        if self.at("FROM"):
            raise self.error("SELECT list must not be empty")
        items = self.trailing_list(self.select_item)
        return self.node(exp.Select, start, expressions=items, distinct=distinct, kind=kind)

    def _select(self) -> Node:
        select = self.select_clause()
        select.set("from_", self.from_clause() if self.accept("FROM") else None)
        select.set("where", self.expr() if self.accept("WHERE") else None)
        select.set("group", self._group_by())
        select.set("having", self.expr() if self.accept("HAVING") else None)
        select.set("qualify", self.expr() if self.accept("QUALIFY") else None)
        select.set("windows", self.named_windows())
        return select

    def trailing_list(self, rule: Callable[[], Node]) -> list[Node]:
        """A list that may end with a comma."""
        items = [rule()]
        while self.accept(",") and self._curr and self.word not in _AFTER_A_LIST:
            items.append(rule())
        return items

    def select_item(self) -> Node:
        start = self.here
        value = None if self.accept("*") else self.expr()
        if value is not None and not self.accept(".", "*"):
            return self.aliased(start, value, self.alias())
        star = self.node(nodes.Star, start, this=value, excepted=[], replaced=[])
        if self.peek() == "(" and self.accept("EXCEPT"):
            star.set("excepted", self.wrapped_list(self.identifier))
        if self.peek() == "(" and self.accept("REPLACE"):
            star.set("replaced", self.wrapped_list(self._replacement))
        return star

    def _replacement(self) -> Node:
        return self.aliased(self.here, self.expr(), self.alias() or self.expected("keyword AS"))

    def _group_by(self) -> Node | None:
        start = self.here
        if not self.accept("GROUP"):
            return None
        self.accept("EACH")
        self.expect("BY")
        if self.accept("ALL"):
            return self.node(exp.Group, start, all=True)
        return self.node(exp.Group, start, expressions=self.listed(self.grouping_item))

    def grouping_item(self) -> Node:
        start = self.here
        if self.accept("GROUPING", "SETS"):
            sets = self.wrapped_list(self.grouping_item)
            return self.node(exp.GroupingSets, start, expressions=sets)
        if word := self.accept_any("ROLLUP", "CUBE"):
            kind = exp.Rollup if word == "ROLLUP" else exp.Cube
            return self.node(kind, start, expressions=self.wrapped_list(self.expr))
        if self.accept("(", ")"):
            return self.node(exp.Tuple, start, expressions=[])
        return self.expr()
