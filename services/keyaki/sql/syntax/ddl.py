"""CREATE, ALTER and DROP."""

from sqlglot import exp

from keyaki.sql import statements
from keyaki.sql.statements import ObjectKind
from keyaki.sql.syntax import nodes
from keyaki.sql.syntax.dml import DmlParser
from keyaki.sql.syntax.nodes import Node

# Words that only begin the name of a kind of object, as in CREATE ROW ACCESS POLICY.
_ADJECTIVES = frozenset(
    (
        "MATERIALIZED",
        "EXTERNAL",
        "SNAPSHOT",
        "SEARCH",
        "VECTOR",
        "ROW",
        "ACCESS",
        "AGGREGATE",
        "ALL",
    )
)


class DdlParser(DmlParser):
    def _object_kind(self, verb: str) -> ObjectKind:
        if self.at("TABLE", "FUNCTION") and self.peek(2) not in ("(", ".", "AS"):
            self.refuse(f"{verb} TABLE FUNCTION")
        if kind := self.accept_any(*ObjectKind):
            return ObjectKind(kind)
        if not self.word.isalpha():
            self.unexpected()
        words = [self.word]
        while words[-1] in _ADJECTIVES and len(words) < 4:
            words.append(self.peek(len(words)))
        return self.refuse(f"{verb} {' '.join(words)}")

    def create(self, start: int) -> Node:
        or_replace = self.accept("OR", "REPLACE")
        temporary = bool(self.accept_any("TEMP", "TEMPORARY"))
        kind = self._object_kind("CREATE")
        create = self.node(nodes.Create, start, this=kind, or_replace=or_replace)
        create.set("temporary", temporary)
        create.set("if_not_exists", self.accept("IF", "NOT", "EXISTS"))
        create.set("path", self.path())
        if kind is ObjectKind.TABLE:
            self._table_definition(create)
        elif kind is ObjectKind.VIEW:
            self._view_definition(create)
        elif kind is ObjectKind.FUNCTION:
            self._function_definition(create)
        else:
            self._refuse_collation()
            create.set("options", self.options())
        return create

    def _refuse_collation(self) -> None:
        if self.at("DEFAULT", "COLLATE"):
            self.refuse("Collation")

    def _table_definition(self, create: Node) -> None:
        if self.accept_any("COPY", "CLONE"):
            create.set("copy", self.table_name())
            create.args["copy"].set("as_of", self.as_of())
            create.set("options", self.options())
            return
        if self.accept("LIKE"):
            create.set("like", self.table_name())
        elif self.at("("):
            create.set("columns", self.wrapped_list(self._table_element))
        self._refuse_collation()
        create.set("partition", self.expr() if self.accept("PARTITION", "BY") else None)
        create.set("cluster", self.listed(self.expr) if self.accept("CLUSTER", "BY") else None)
        if self.at("WITH", "CONNECTION"):
            self.refuse("WITH CONNECTION")
        create.set("options", self.options())
        create.set("query", self.query() if self.accept("AS") else None)

    def _table_element(self) -> Node | None:
        """A column, or None for a trailing comma or a key. Keys are never enforced, nor kept."""
        if self.at(")") and self._prev.text == ",":
            return None
        if self.at("CONSTRAINT") and self.peek(2) in ("PRIMARY", "FOREIGN"):
            self._advance(2)
        if self.accept("PRIMARY", "KEY"):
            self.wrapped_list(self.name)
            self.expect("NOT", "ENFORCED")
        elif self.accept("FOREIGN", "KEY"):
            self.wrapped_list(self.name)
            self._references()
        else:
            return self.column_definition()
        return None

    def column_constraint(self) -> bool:
        if self.accept("PRIMARY", "KEY"):
            self.expect("NOT", "ENFORCED")
        elif self.at("REFERENCES"):
            self._references()
        else:
            return False
        return True

    def _references(self) -> None:
        self.expect("REFERENCES")
        self.path()
        self.wrapped_list(self.name)
        self.expect("NOT", "ENFORCED")

    def _view_definition(self, create: Node) -> None:
        create.set("columns", self.wrapped_list(self._view_column) if self.at("(") else None)
        create.set("options", self.options())
        self.expect("AS")
        start = self.here
        create.set("query", self.query())
        create.set("sql", self.text_since(start))

    def _view_column(self) -> Node:
        return self.node(nodes.Member, self.here, this=self.name(), options=self.options())

    def _function_definition(self, create: Node) -> None:
        create.set("columns", self.wrapped_list(self._function_parameter, empty=True))
        create.set("returns", self.type_name() if self.accept("RETURNS") else None)
        if self.at("REMOTE"):
            self.refuse("A remote function")
        if self.word in ("DETERMINISTIC", "NOT", "LANGUAGE") and not self.accept("LANGUAGE", "SQL"):
            self.refuse("Python" if self.at("LANGUAGE", "PYTHON") else "JavaScript")
        options = self.options()
        self.expect("AS")
        create.set("body", self.wrapped(self.expr_with_text))
        create.set("options", options or self.options())

    def _function_parameter(self) -> Node:
        start, name = self.here, self.name()
        type_ = None if self.accept("ANY", "TYPE") else self.type_name()
        return self.node(nodes.Member, start, this=name, type=type_)

    def drop(self, start: int) -> Node:
        kind, if_exists, path = self._object_kind("DROP"), self.accept("IF", "EXISTS"), self.path()
        cascade = kind is ObjectKind.SCHEMA and self.accept_any("CASCADE", "RESTRICT") == "CASCADE"
        return self.finished(start, statements.Drop(kind, path, if_exists, cascade))

    def finished(self, start: int, statement: object) -> Node:
        return self.node(nodes.Finished, start, this=statement)

    def alter(self, start: int) -> Node:
        if self.at("FUNCTION"):
            self.refuse("ALTER FUNCTION")
        alter = self.node(nodes.Alter, start, this=self._object_kind("ALTER"))
        alter.set("if_exists", self.accept("IF", "EXISTS"))
        alter.set("path", self.path())
        alter.set("expressions", self.listed(lambda: self._alteration(alter.this)))
        return alter

    def _alteration(self, kind: ObjectKind) -> Node:
        start = self.here
        if self.at("SET", "OPTIONS"):
            self._advance()
            return self.node(exp.Properties, start, expressions=self.options())
        if kind is not ObjectKind.SCHEMA and self.accept("ALTER", "COLUMN"):
            return self._column_change(start)
        if kind is ObjectKind.TABLE:
            if self.accept("ADD", "COLUMN"):
                absent = self.accept("IF", "NOT", "EXISTS")
                return self.node(exp.ColumnDef, start, this=self.column_definition(), exists=absent)
            if self.accept("RENAME", "TO"):
                return self.finished(start, statements.RenameTable(self.path()))
            if self.accept("DROP", "COLUMN"):
                if_exists = self.accept("IF", "EXISTS")
                return self.finished(start, statements.DropColumn(self.name(), if_exists))
            if self.accept("RENAME", "COLUMN"):
                if_exists, old = self.accept("IF", "EXISTS"), self.name()
                self.expect("TO")
                return self.finished(start, statements.RenameColumn(old, if_exists, self.name()))
        if self.word in ("ADD", "DROP", "SET", "RENAME") and self.peek().isalpha():
            self.refuse(f"ALTER {kind} {self.word} {self.peek()}")
        return self.unexpected()

    def _column_change(self, start: int) -> Node:
        if_exists, column = self.accept("IF", "EXISTS"), self.name()
        if self.accept("DROP", "NOT", "NULL"):
            return self.finished(start, statements.DropNotNull(column, if_exists))
        if self.accept("DROP", "DEFAULT"):
            return self.finished(start, statements.SetDefault(column, if_exists, None))
        self.expect("SET")
        value: object
        if self.accept("DEFAULT"):
            action, value = "DEFAULT", self.expr_with_text()
        elif self.accept("DATA", "TYPE"):
            action, value = "TYPE", self.type_name(in_schema=True)
        elif self.at("OPTIONS"):
            action, value = "OPTIONS", self.options()
        else:
            self.expected("keyword DATA or keyword DEFAULT or keyword OPTIONS")
        return self.node(
            nodes.ColumnChange, start, this=action, column=column, if_exists=if_exists, value=value
        )
