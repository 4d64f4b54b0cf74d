"""Type names, and the column definitions that extend them."""

from sqlglot import exp

from keyaki.sql.syntax import nodes
from keyaki.sql.syntax.base import BaseParser
from keyaki.sql.syntax.nodes import Node

_AFTER_A_TYPE = (",", ">", "(", "<", "<>", "NOT", "COLLATE")


class TypeParser(BaseParser):
    def expr(self) -> Node:
        raise NotImplementedError

    def type_name(self, in_schema: bool = False) -> Node:
        start = self.here
        if self.at("RANGE"):
            self.refuse("RANGE")
        name = self.accept_any("ARRAY", "STRUCT", "INTERVAL") or self.name()
        members: list[Node] = []
        if name in ("ARRAY", "STRUCT") and not (name == "STRUCT" and self.accept("<>")):
            self.expect("<")
            if name == "ARRAY":
                members = [self._member(self.here, "", in_schema)]
            elif not self.at(">"):
                members = self.listed(lambda: self._struct_field(in_schema))
            self.expect(">")
        # After ARRAY<...> or STRUCT<...>, a parenthesis opens a constructor's values.
        has_parameters = name not in ("ARRAY", "STRUCT") and self.at("(")
        parameters = self.wrapped_list(self._type_parameter) if has_parameters else []
        if self.at("COLLATE"):
            self.refuse("Collation")
        return self.node(nodes.TypeName, start, this=name, members=members, parameters=parameters)

    def _type_parameter(self) -> int:
        if not self.word.isdigit() or len(self.word) > 18:
            self.expected("integer literal")
        self._advance()
        return int(self._prev.text)

    def _struct_field(self, in_schema: bool) -> Node:
        is_named = self.is_name(self._curr) and self.peek() not in _AFTER_A_TYPE
        return self._member(self.here, self.name() if is_named else "", in_schema)

    def column_definition(self) -> Node:
        return self._member(self.here, self.name(), in_schema=True)

    def _member(self, start: int, name: str, in_schema: bool) -> Node:
        member = self.node(nodes.Member, start, this=name, type=self.type_name(in_schema))
        while in_schema:
            if self.accept("NOT", "NULL"):
                member.set("not_null", True)
            elif self.accept("DEFAULT"):
                member.set("default", self.expr_with_text())
            elif self.at("OPTIONS"):
                member.set("options", self.options())
            elif not self.column_constraint():
                break
        return member

    def column_constraint(self) -> bool:
        return False

    def expr_with_text(self) -> Node:
        start = self.here
        value = self.expr()
        value.meta["text"] = self.text_since(start)
        return value

    def options(self) -> list[Node]:
        return self.wrapped_list(self.assignment, empty=True) if self.accept("OPTIONS") else []

    def assignment(self) -> Node:
        """`name = value`, as the value under that alias."""
        start, name = self.here, self.name()
        self.expect("=")
        return self.node(exp.Alias, start, this=self.expr(), alias=name)
