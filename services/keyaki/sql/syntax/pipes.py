"""Pipe operators: what follows each |>."""

from sqlglot import exp

from keyaki.sql.syntax import nodes
from keyaki.sql.syntax.nodes import Node
from keyaki.sql.syntax.queries import QueryParser


class PipeParser(QueryParser):
    def pipe(self) -> Node:
        start = self.here
        if self.at("SELECT"):
            select = self.select_clause()
            select.set("windows", self.named_windows())
            return select
        if self.accept("WHERE"):
            return self.node(exp.Where, start, this=self.expr())
        if self.at_join():
            return self.join()
        if self.at_table_operator():
            return self.table_operator(None)
        if self.set_operator_at(self._index):
            operation = self.set_operator()
            operation.set("expressions", self.trailing_list(lambda: self.wrapped(self.query)))
            return operation
        return self.order_by() or self.limit() or self.with_clause() or self._column_pipe()

    def _column_pipe(self) -> Node:
        pipe = self.node(nodes.Pipe, self.here, this=self.word)
        if self.accept_any("EXTEND", "WINDOW"):
            pipe.set("this", "EXTEND")
            pipe.set("expressions", self.trailing_list(self.select_item))
            pipe.set("windows", self.named_windows())
        elif self.accept("SET"):
            pipe.set("expressions", self.trailing_list(self.assignment))
        elif self.accept("DROP"):
            pipe.set("expressions", self.trailing_list(self.identifier))
        elif self.accept("RENAME"):
            pipe.set("expressions", self.trailing_list(self._renaming))
        elif self.accept("AS"):
            pipe.set("expressions", [self.identifier()])
        elif self.accept("AGGREGATE"):
            self._aggregate(pipe)
        elif self.word in ("CALL", "ASSERT", "RECURSIVE"):
            self.refuse(f"The pipe operator {self.word}")
        elif not self.accept("DISTINCT"):
            self.unexpected()
        return pipe

    def _renaming(self) -> Node:
        start, old = self.here, self.identifier()
        return self.aliased(start, old, self.alias() or self.expected("keyword AS"))

    def _aggregate(self, pipe: Node) -> None:
        if not self.at("GROUP"):
            items = self.trailing_list(lambda: self._maybe_ordered(self.here, self.select_item()))
            pipe.set("expressions", items)
        if self.accept("GROUP"):
            pipe.set("ordered", self.accept("AND", "ORDER"))
            self.expect("BY")
            pipe.set("group", self.trailing_list(self._key))

    def _key(self) -> Node:
        start = self.here
        return self._maybe_ordered(start, self.aliased(start, self.grouping_item(), self.alias()))

    def _maybe_ordered(self, start: int, item: Node) -> Node:
        return self.ordered(start, item) if self.word in ("ASC", "DESC", "NULLS") else item
