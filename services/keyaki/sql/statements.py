"""Typed statements: what the binder makes of DDL, DML and scripts.

Names of tables, datasets and functions are paths as the user wrote them; the root resolves them.
The parts of a script stay unbound, since each statement may change what the next one sees.
"""

from dataclasses import dataclass
from enum import StrEnum

from sqlglot import exp

from keyaki.core.tables import Field, Partitioning
from keyaki.core.types import Type
from keyaki.sql.catalog import SqlFunction, TableSource
from keyaki.sql.expressions import Column, Expr
from keyaki.sql.relations import Query, Relation

Node = exp.Expr  # Parsed, and opaque outside this package.
Path = tuple[str, ...]
Options = dict[str, Expr]  # By lower-case name.
Assignments = tuple[tuple[Column, Expr], ...]  # Each value has its column's logical type.


@dataclass(frozen=True)
class Explain:
    query: Query
    analyze: bool


@dataclass(frozen=True)
class Insert:
    path: Path
    target: TableSource
    columns: tuple[Column, ...]  # Of the target. The source has one for each, of its logical type.
    source: Relation


@dataclass(frozen=True)
class Update:
    path: Path
    target: TableSource
    assignments: Assignments
    source: Relation | None
    where: Expr


@dataclass(frozen=True)
class Delete:
    path: Path
    target: TableSource
    where: Expr


class Match(StrEnum):
    MATCHED = "MATCHED"
    NOT_MATCHED_BY_TARGET = "NOT MATCHED BY TARGET"
    NOT_MATCHED_BY_SOURCE = "NOT MATCHED BY SOURCE"


class Action(StrEnum):
    INSERT = "INSERT"
    UPDATE = "UPDATE"
    DELETE = "DELETE"


@dataclass(frozen=True)
class MergeClause:
    when: Match
    condition: Expr
    action: Action
    assignments: Assignments = ()


@dataclass(frozen=True)
class Merge:
    path: Path
    target: TableSource
    source: Relation
    on: Expr
    clauses: tuple[MergeClause, ...]


@dataclass(frozen=True)
class Truncate:
    path: Path


class ObjectKind(StrEnum):
    SCHEMA = "SCHEMA"
    TABLE = "TABLE"
    VIEW = "VIEW"
    FUNCTION = "FUNCTION"


@dataclass(frozen=True, kw_only=True)
class Create:
    path: Path
    or_replace: bool
    if_not_exists: bool
    temporary: bool
    options: Options


@dataclass(frozen=True, kw_only=True)
class CreateSchema(Create):
    pass


@dataclass(frozen=True, kw_only=True)
class CreateTable(Create):
    fields: tuple[Field, ...]  # Declared, or else the query's, or else those of `like`.
    partitioning: Partitioning | None = None
    clustering: tuple[str, ...] = ()
    query: Query | None = None  # It has a column for each field, of that field's logical type.
    like: Path | None = None  # Then `fields` has only the names and types.


@dataclass(frozen=True, kw_only=True)
class CopyTable(Create):
    """CREATE TABLE ... COPY or CLONE."""

    source: Path
    as_of: Expr | None


@dataclass(frozen=True, kw_only=True)
class CreateView(Create):
    sql: str  # Its columns have the fields' names.
    fields: tuple[Field, ...]


@dataclass(frozen=True, kw_only=True)
class CreateFunction(Create):
    function: SqlFunction


@dataclass(frozen=True)
class Drop:
    kind: ObjectKind
    path: Path
    if_exists: bool
    cascade: bool


@dataclass(frozen=True)
class SetOptions:
    options: Options


@dataclass(frozen=True)
class RenameTable:
    name: Path


@dataclass(frozen=True)
class AddColumn:
    field: Field
    if_not_exists: bool


@dataclass(frozen=True)
class ColumnChange:
    column: str
    if_exists: bool


@dataclass(frozen=True)
class DropColumn(ColumnChange):
    pass


@dataclass(frozen=True)
class RenameColumn(ColumnChange):
    name: str


@dataclass(frozen=True)
class SetColumnOptions(ColumnChange):
    options: Options


@dataclass(frozen=True)
class DropNotNull(ColumnChange):
    pass


@dataclass(frozen=True)
class SetDefault(ColumnChange):
    default: str | None  # None is DROP DEFAULT.


@dataclass(frozen=True)
class SetDataType(ColumnChange):
    field: Field  # Only its type and the type's parameters count.


Alteration = SetOptions | RenameTable | AddColumn | ColumnChange


@dataclass(frozen=True)
class Alter:
    kind: ObjectKind
    path: Path
    if_exists: bool
    actions: tuple[Alteration, ...]


@dataclass(frozen=True)
class Declare:
    names: tuple[str, ...]  # In lower case, as are all variables' names.
    type: Type
    default: Expr  # Of that type; NULL if the statement gives none.


@dataclass(frozen=True)
class Set:
    """With several names, `value` is a STRUCT. It has the variables' types."""

    names: tuple[str, ...]
    value: Expr


@dataclass(frozen=True)
class If:
    """IF and CASE. Conditions are for `bind_condition`."""

    branches: tuple[tuple[Node, tuple[Node, ...]], ...]
    otherwise: tuple[Node, ...]


@dataclass(frozen=True)
class Loop:
    """LOOP, WHILE and REPEAT. Conditions are for `bind_condition`."""

    body: tuple[Node, ...]
    label: str | None
    while_: Node | None
    until: Node | None


@dataclass(frozen=True)
class ForIn:
    name: str
    query: Query
    body: tuple[Node, ...]
    label: str | None


@dataclass(frozen=True)
class Block:
    body: tuple[Node, ...]
    label: str | None
    handler: tuple[Node, ...] | None


@dataclass(frozen=True)
class Break:
    label: str | None


@dataclass(frozen=True)
class Continue:
    label: str | None


@dataclass(frozen=True)
class Return:
    pass


@dataclass(frozen=True)
class Raise:
    message: Expr | None  # None raises again the error that is being handled.


@dataclass(frozen=True)
class Assert:
    condition: Expr
    message: str


@dataclass(frozen=True)
class ExecuteImmediate:
    sql: Expr
    into: tuple[str, ...]
    using: dict[str | int, Expr]  # Keyed like `Environment.parameters`.


Dml = Insert | Update | Delete | Merge | Truncate
Ddl = CreateSchema | CreateTable | CopyTable | CreateView | CreateFunction | Drop | Alter
Control = If | Loop | ForIn | Block | Break | Continue | Return | Raise | Assert | ExecuteImmediate
Statement = Query | Explain | Dml | Ddl | Declare | Set | Control
