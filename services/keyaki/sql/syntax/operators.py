"""Operators, by precedence climbing."""

from decimal import Decimal

from sqlglot import exp

from keyaki.sql.syntax import nodes
from keyaki.sql.syntax.nodes import Node
from keyaki.sql.syntax.types import TypeParser

_OR, _AND, _NOT, _COMPARISON, _UNARY = 1, 2, 3, 4, 11

_BINARY = {
    "OR": (_OR, "$or"),
    "AND": (_AND, "$and"),
    "=": (_COMPARISON, "$eq"),
    "!=": (_COMPARISON, "$ne"),
    "<>": (_COMPARISON, "$ne"),
    "<": (_COMPARISON, "$lt"),
    "<=": (_COMPARISON, "$le"),
    ">": (_COMPARISON, "$gt"),
    ">=": (_COMPARISON, "$ge"),
    **dict.fromkeys(("IS", "NOT", "IN", "LIKE", "BETWEEN"), (_COMPARISON, "")),
    "|": (5, "$bit_or"),
    "^": (6, "$bit_xor"),
    "&": (7, "$bit_and"),
    "<<": (8, "$shift_left"),
    ">>": (8, "$shift_right"),
    "+": (9, "$add"),
    "-": (9, "$sub"),
    "*": (10, "$mul"),
    "/": (10, "$div"),
    "||": (10, "$concat"),
}
_IS = {"NULL": "$is_null", "TRUE": "$is_true", "FALSE": "$is_false", "UNKNOWN": "$is_unknown"}
_SUBSCRIPTS = ("OFFSET", "ORDINAL", "SAFE_OFFSET", "SAFE_ORDINAL")


class OperatorParser(TypeParser):
    def operand(self) -> Node:
        raise NotImplementedError

    def call(self) -> Node:
        raise NotImplementedError

    def query(self) -> Node:
        raise NotImplementedError

    def at_subquery(self) -> bool:
        raise NotImplementedError

    def operator(self, start: int, name: str, *operands: Node) -> Node:
        return self.node(nodes.Operator, start, this=name, expressions=list(operands))

    def expr(self) -> Node:
        return self._binding_tighter_than(0)

    def _binding_tighter_than(self, floor: int) -> Node:
        start = self.here
        left = self._prefixed()
        compared = False
        while True:
            # The tokenizer leaves >> in two, as it also closes ARRAY<STRUCT<...>>.
            is_shift = self.at(">", ">") and self._next.start == self.here + 1
            word = ">>" if is_shift else self.word
            level, name = _BINARY.get(word, (0, ""))
            if level <= floor or self.at("NOT", "NULL"):
                return left
            if level == _COMPARISON and compared:
                raise self.error(f"Expression to the left of {word} must be parenthesized")
            compared = level == _COMPARISON
            if not name:
                left = self._predicate(left)
                continue
            self._advance(2 if is_shift else 1)
            operands = [left, self._binding_tighter_than(level)]
            while level <= _AND and self.accept(word):
                operands.append(self._binding_tighter_than(level))
            left = self.operator(start, name, *operands)

    def _prefixed(self) -> Node:
        start = self.here
        if self.word not in ("NOT", "-", "+", "~"):
            return self._suffixed(self.operand())
        sign = self.expect_any("NOT", "-", "+", "~")
        if sign == "NOT":
            return self.operator(start, "$not", self._binding_tighter_than(_NOT))
        is_number = self.word not in ("(", "-")
        value = self._binding_tighter_than(_UNARY)
        if sign == "-" and is_number and type(value.this) in (int, Decimal):
            negative = -value.this if type(value.this) is int else value.this.copy_negate()
            return self.node(nodes.Constant, start, this=negative)
        return self.operator(start, {"-": "$neg", "+": "$plus", "~": "$bit_not"}[sign], value)

    def _suffixed(self, value: Node) -> Node:
        while True:
            start = self.here
            if self.at(".") and self.peek() != "*":
                self._advance()
                if self.peek() == "(":  # (x).UPPER() is UPPER(x).
                    call = self.call()
                    call.set("expressions", [value, *call.expressions])
                    value = call
                else:
                    field = self.identifier(reserved_too=True)
                    value = self.node(exp.Dot, start, this=value, expression=field)
            elif self.accept("["):
                wrapper = self.accept_any(*_SUBSCRIPTS) if self.peek() == "(" else None
                index = self.wrapped(self.expr) if wrapper else self.expr()
                self.expect("]")
                value = self.operator(start, f"${(wrapper or 'subscript').lower()}", value, index)
            else:
                return value

    def _predicate(self, left: Node) -> Node:
        start = self.here
        if self.accept("IS"):
            negated = self.accept("NOT")
            if self.accept("DISTINCT", "FROM"):
                negated = not negated
                test = self.operator(start, "$not_distinct", left, self.comparand())
            else:
                test = self.operator(start, _IS[self.expect_any(*_IS)], left)
        else:
            negated = self.accept("NOT")
            word = self.expect_any("BETWEEN", "IN", "LIKE")
            if word == "BETWEEN":
                low = self.comparand()
                self.expect("AND")
                test = self.operator(start, "$between", left, low, self.comparand())
            elif word == "IN":
                test = self._in(start, left)
            elif quantifier := self.accept_any("ANY", "SOME", "ALL"):
                # NOT belongs to each comparison: some pattern differs when not all of them match.
                every = (quantifier == "ALL") != negated
                test = self._quantified_like(start, "$like_all" if every else "$like_any", left)
            else:
                test = self.operator(start, "$like", left, self.comparand())
        return self.operator(start, "$not", test) if negated else test

    def comparand(self) -> Node:
        return self._binding_tighter_than(_COMPARISON)

    def _in(self, start: int, left: Node) -> Node:
        if self.accept("UNNEST"):
            return self.operator(start, "$in_array", left, self.wrapped(self.expr))
        if self.at_subquery():
            query = self.wrapped(self.query)
            return self.node(nodes.Nested, start, this="in", query=query, operand=left)
        return self.operator(start, "$in", left, *self.wrapped_list(self.expr))

    def _quantified_like(self, start: int, name: str, left: Node) -> Node:
        if self.accept("UNNEST"):
            patterns = self.wrapped(self.expr)
        elif self.at_subquery():
            patterns = self.node(nodes.Nested, start, this="array", query=self.wrapped(self.query))
        else:
            return self.operator(start, f"{name}_listed", left, *self.wrapped_list(self.expr))
        return self.operator(start, name, left, patterns)
