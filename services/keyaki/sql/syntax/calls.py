"""Function calls, with the modifiers of aggregates and windows. No name has a meaning here."""

from sqlglot import TokenType, exp

from keyaki.core.errors import unsupported
from keyaki.sql.expressions import Edge
from keyaki.sql.syntax import nodes
from keyaki.sql.syntax.nodes import Node
from keyaki.sql.syntax.operators import OperatorParser

_RESERVED_FUNCTIONS = ("IF", "LEFT", "RIGHT", "GROUPING")
_AFTER_ARGUMENTS = (")", "IGNORE", "RESPECT", "WHERE", "HAVING", "ORDER", "LIMIT")
_MAX_NAME_PARTS = 4  # SAFE.project.dataset.function


class CallParser(OperatorParser):
    def at_call(self) -> bool:
        if not self.is_name(self._curr):
            return self.word in _RESERVED_FUNCTIONS and self.peek() == "("
        for ahead in range(1, 2 * _MAX_NAME_PARTS, 2):
            if self.peek(ahead) != ".":
                return self.peek(ahead) == "("
        return False

    def call(self) -> Node:
        start = self.here
        parts = self._parse_csv(lambda: self.name(reserved_too=True), TokenType.DOT)
        if parts[0].upper() in ("ML", "AI") and len(parts) > 1:
            raise unsupported("BigQuery ML", self.place(start))
        self.expect("(")
        call = self.node(nodes.Call, start, this=".".join(parts), distinct=self.accept("DISTINCT"))
        call.set("star", self.accept("*"))
        has_arguments = not call.args["star"] and self.word not in _AFTER_ARGUMENTS
        call.set("expressions", self.listed(self._argument) if has_arguments else [])
        if nulls := self.accept_any("IGNORE", "RESPECT"):
            self.expect("NULLS")
            call.set("ignore_nulls", nulls == "IGNORE")
        call.set("where", self.expr() if self.accept("WHERE") else None)
        if self.accept("HAVING"):
            place, extreme = self.here, self.expect_any("MAX", "MIN")
            call.set(
                "having", self.node(nodes.Call, place, this=extreme, expressions=[self.expr()])
            )
        if self.at("GROUP"):
            self.refuse("Multi-level aggregation")
        call.set("order", self.order_by())
        call.set("limit", self.expr() if self.accept("LIMIT") else None)
        self.expect(")")
        call.set("over", self.window() if self.accept("OVER") else None)
        return call

    def _argument(self) -> Node:
        after = self._closers.get(self._index, self._index) + 1
        if self._words[after : after + 2] == ["-", ">"]:
            self.refuse("A lambda argument")
        if self.peek() != "=>":
            return self.expr()
        start, name = self.here, self.name()
        self.expect("=>")
        return self.node(exp.Kwarg, start, this=name, expression=self.expr())

    def order_by(self) -> Node | None:
        start = self.here
        if not self.accept("ORDER"):
            return None
        self.expect("BY")
        keys = self.listed(lambda: self.ordered(self.here, self.expr()))
        return self.node(exp.Order, start, expressions=keys)

    def ordered(self, start: int, key: Node) -> Node:
        if self.at("COLLATE"):
            self.refuse("Collation")
        descending = self.accept_any("ASC", "DESC") == "DESC"
        first = (
            self.expect_any("FIRST", "LAST") == "FIRST" if self.accept("NULLS") else not descending
        )
        return self.node(exp.Ordered, start, this=key, desc=descending, nulls_first=first)

    def window(self) -> Node:
        window = self.node(nodes.Window, self.here)
        if not self.accept("("):
            window.set("this", self.name())
            return window
        window.set("this", self.name() if self.is_name(self._curr) else None)
        window.set("partition", self.listed(self.expr) if self.accept("PARTITION", "BY") else None)
        window.set("order", self.order_by())
        if unit := self.accept_any("ROWS", "RANGE"):
            between = self.accept("BETWEEN")
            window.set("unit", unit)
            window.set("start", self._bound())
            if between:
                self.expect("AND")
                window.set("end", self._bound())
            else:
                window.set("end", self.node(nodes.Bound, self.here, this=Edge.CURRENT_ROW))
        self.expect(")")
        return window

    def _bound(self) -> Node:
        start = self.here
        if self.accept("CURRENT", "ROW"):
            return self.node(nodes.Bound, start, this=Edge.CURRENT_ROW)
        offset = None if self.accept("UNBOUNDED") else self.expr()
        edge = Edge(self.expect_any("PRECEDING", "FOLLOWING"))
        return self.node(nodes.Bound, start, this=edge, offset=offset)

    def named_windows(self) -> list[Node]:
        return self.listed(self._named_window) if self.accept("WINDOW") else []

    def _named_window(self) -> Node:
        name = self.name()
        self.expect("AS")
        window = self.window()
        window.set("alias", name)
        return window
