"""Statements, and the procedural language that strings them into scripts."""

from keyaki.sql import statements
from keyaki.sql.syntax import nodes
from keyaki.sql.syntax.ddl import DdlParser
from keyaki.sql.syntax.nodes import Node

_BLOCK_ENDS = ("END", "ELSE", "ELSEIF", "WHEN", "UNTIL", "EXCEPTION")
_REFUSED = {
    "CALL": "CALL",
    "COMMIT": "A transaction",
    "ROLLBACK": "A transaction",
    "START": "A transaction",
    "GRANT": "GRANT",
    "REVOKE": "REVOKE",
    "EXPORT": "EXPORT DATA",
    "LOAD": "LOAD DATA",
    "UNDROP": "UNDROP",
}


class ScriptParser(DdlParser):
    # The loops and blocks around the current statement: each one's label, and if it is a loop.
    _enclosing: tuple[tuple[str | None, bool], ...] = ()

    def script(self) -> list[Node]:
        if self.sql.lstrip().lower().startswith("#legacysql"):
            self.refuse("Legacy SQL")
        return list(self._statements()) or self.unexpected()

    def _statements(self, may_declare: bool = True) -> tuple[Node, ...]:
        found: list[Node] = []
        while self._curr and self.word not in _BLOCK_ENDS:
            start = self.here
            if self.at("DECLARE") and not may_declare:
                raise self.error(
                    "Variable declarations are allowed only at the start of a block or script"
                )
            may_declare = self.at("DECLARE")
            found.append(self._statement())
            found[-1].meta["text"] = self.text_since(start)
            if not self.accept(";"):
                break
        return tuple(found)

    def _statement(self) -> Node:
        start = self.here
        if self.peek() == ":":
            label = self.name().lower()
            self._advance()
            return self._compound(start, label)
        if self.word in ("SELECT", "WITH", "FROM", "("):
            return self.query()
        if self.word in ("BEGIN", "LOOP", "WHILE", "REPEAT", "FOR"):
            return self._compound(start, None)
        if self.word in _REFUSED:
            self.refuse(_REFUSED[self.word])
        rules = {
            "INSERT": self.insert,
            "UPDATE": self.update,
            "DELETE": self.delete,
            "MERGE": self.merge,
            "TRUNCATE": self._truncate,
            "CREATE": self.create,
            "ALTER": self.alter,
            "DROP": self.drop,
            "EXPLAIN": self._explain,
            "DECLARE": self._declare,
            "SET": self._set,
            "IF": self._if,
            "CASE": self._case_statement,
            "RETURN": lambda start: self.finished(start, statements.Return()),
            "RAISE": self._raise,
            "ASSERT": self._assert,
            "EXECUTE": self._execute,
            **dict.fromkeys(("BREAK", "LEAVE", "CONTINUE", "ITERATE"), self._jump),
        }
        return rules[self.accept_any(*rules) or self.unexpected()](start)

    def _truncate(self, start: int) -> Node:
        self.expect("TABLE")
        return self.finished(start, statements.Truncate(self.path()))

    def _explain(self, start: int) -> Node:
        return self.node(nodes.Explain, start, analyze=self.accept("ANALYZE"), this=self.query())

    def _declare(self, start: int) -> Node:
        names = self.listed(self.identifier)
        type_ = None if self.at("DEFAULT") else self.type_name()
        default = self.expr() if self.accept("DEFAULT") else None
        return self.node(nodes.Declare, start, expressions=names, type=type_, default=default)

    def _set(self, start: int) -> Node:
        if several := self.at("("):
            names = self.wrapped_list(self.identifier)
        else:
            names = [self.system_variable() if self.at("@") else self.identifier()]
        self.expect("=")
        return self.node(nodes.Set, start, this=self.expr(), expressions=names, several=several)

    def _branch(self, condition: Node) -> tuple[Node, tuple[Node, ...]]:
        self.expect("THEN")
        return condition, self._statements(may_declare=False)

    def _otherwise(self, closer: str) -> tuple[Node, ...]:
        body = self._statements(may_declare=False) if self.accept("ELSE") else ()
        self.expect("END", closer)
        return body

    def _if(self, start: int) -> Node:
        branches = [self._branch(self.expr())]
        while self.accept("ELSEIF"):
            branches.append(self._branch(self.expr()))
        return self.finished(start, statements.If(tuple(branches), self._otherwise("IF")))

    def _case_statement(self, start: int) -> Node:
        subject = None if self.at("WHEN") else self.expr()
        branches: list[tuple[Node, tuple[Node, ...]]] = []
        while self.at("WHEN") or not branches:
            self.expect("WHEN")
            place, value = self.here, self.expr()
            test = value if subject is None else self.operator(place, "$eq", subject, value)
            branches.append(self._branch(test))
        return self.finished(start, statements.If(tuple(branches), self._otherwise("CASE")))

    def _compound(self, start: int, label: str | None) -> Node:
        if self.at("BEGIN") and (self.peek() in ("TRANSACTION", ";") or not self._next):
            self.refuse("A transaction")
        word = self.expect_any("BEGIN", "LOOP", "WHILE", "REPEAT", "FOR")
        outside = self._enclosing
        self._enclosing = (*outside, (label, word != "BEGIN"))
        if word == "BEGIN":
            compound = self._block(start, label)
        else:
            compound = self._for(start, label) if word == "FOR" else self._loop(start, word, label)
        self._enclosing = outside
        self.expect("END", *([] if word == "BEGIN" else [word]))
        if label and self.is_name(self._curr) and self.name().lower() != label:
            raise self.error(f"Mismatched end label; expected {label}", self._prev.start)
        return compound

    def _block(self, start: int, label: str | None) -> Node:
        body, handler = self._statements(), None
        if self.accept("EXCEPTION"):
            self.expect("WHEN", "ERROR", "THEN")
            handler = self._statements(may_declare=False)
        return self.finished(start, statements.Block(body, label, handler))

    def _loop(self, start: int, word: str, label: str | None) -> Node:
        while_ = until = None
        if word == "WHILE":
            while_ = self.expr()
            self.expect("DO")
        body = self._statements(may_declare=False)
        if word == "REPEAT":
            self.expect("UNTIL")
            until = self.expr()
        return self.finished(start, statements.Loop(body, label, while_, until))

    def _for(self, start: int, label: str | None) -> Node:
        name = self.name()
        self.expect("IN")
        query = self.wrapped(self.query)
        self.expect("DO")
        body = self._statements(may_declare=False)
        return self.node(nodes.ForIn, start, this=name, query=query, body=body, label=label)

    def _jump(self, start: int) -> Node:
        word = self._prev.text.upper()
        leaves = word in ("BREAK", "LEAVE")
        label = self.name().lower() if self.is_name(self._curr) else None
        if label is None and not any(is_loop for _, is_loop in self._enclosing):
            raise self.error(f"{word} is only allowed inside of a loop body", start)
        if label and not any(n == label and (is_loop or leaves) for n, is_loop in self._enclosing):
            raise self.error(f"Invalid label: {label}", start)
        return self.finished(start, (statements.Break if leaves else statements.Continue)(label))

    def _raise(self, start: int) -> Node:
        if not self.accept("USING"):
            return self.finished(start, statements.Raise(None))
        self.expect("MESSAGE", "=")
        return self.node(nodes.Raise, start, this=self.expr())

    def _assert(self, start: int) -> Node:
        place, condition = self.here, self.expr()
        message = f"Assertion failed: {self.text_since(place)}"
        message = self.string() if self.accept("AS") else message
        return self.node(nodes.Assert, start, this=condition, message=message)

    def _execute(self, start: int) -> Node:
        self.expect("IMMEDIATE")
        execute = self.node(nodes.Execute, start, this=self.expr())
        execute.set("into", self.listed(self.identifier) if self.accept("INTO") else [])
        execute.set("using", self.listed(self.expr_as) if self.accept("USING") else [])
        return execute
