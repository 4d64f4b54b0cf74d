"""What a job asks of the statement runner, and what it gets back."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from keyaki.algebra.expressions import Expr
from keyaki.base.errors import KeyakiError, QueryError
from keyaki.catalog import DatasetName
from keyaki.catalog.options import check_labels
from keyaki.catalog.tables import TableName
from keyaki.scheduler import Rows
from keyaki.scheduler.progress import Progress
from keyaki.warehouse.destinations import Destination
from keyaki.warehouse.effects import Effect
from keyaki.warehouse.external.definition import ExternalDefinition
from keyaki.warehouse.gate import Reads
from keyaki.warehouse.statements.places import Frame
from keyaki.warehouse.transaction import Transaction


@dataclass(frozen=True, kw_only=True)
class QueryRequest:
    sql: str
    project: str
    result_prefix: str  # Where a large result spills. Unique to this run of the job.
    job_id: str | None = None
    created_ms: int | None = None
    location: str = "US"
    default_dataset: DatasetName | None = None
    parameters: Mapping[str | int, Expr] = field(default_factory=dict)
    destination: Destination | None = None
    table_definitions: Mapping[str, ExternalDefinition] = field(default_factory=dict)
    session: str | None = None
    creates_session: bool = False
    settings: Mapping[str, str] = field(default_factory=dict)  # Of system variables, for this job.
    on_tags: Callable[["Tags"], None] = lambda _: None  # May be called again, with later ones.
    on_step: Callable[["Step"], Awaitable[None]] | None = None
    # Erases a table's history wherever jobs have left it. It gives the table's relatives.
    erase: Callable[[Transaction, TableName], Awaitable[list[TableName]]] | None = None
    use_cache: bool = False  # Whether partial aggregates are reused and kept.
    has_changed: bool = False  # What it read last time, so its plan is not worth a check.


def bearing_on_results(settings: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """A query that reads @@query_label is not cached."""
    return tuple(pair for pair in settings.items() if pair[0] != "@@query_label")


@dataclass(frozen=True)
class Tags:
    """What a job's record gets from the script or session around it."""

    labels: Mapping[str, str]
    transaction_id: str | None = None

    @staticmethod
    def of(settings: Mapping[str, str | None], transaction_id: str | None = None) -> "Tags":
        text = settings.get("@@query_label")
        pairs = [part.strip().split(":") for part in text.split(",")] if text else []
        if any(len(pair) != 2 for pair in pairs):
            raise QueryError("@@query_label must be key:value pairs with commas between them")
        check_labels(labels := dict(pairs))
        return Tags(labels, transaction_id)


class QueryOutcome(Effect, frozen=True, kw_only=True):
    """A script's outcome has the fields and rows of the last statement that it ran."""

    rows: Rows | None = None  # None if there is no result, or if it is in `destination`.
    reads: Reads | None = None  # Set only if the result may be cached.


@dataclass(frozen=True, kw_only=True)
class Step:
    """A query, DML or DDL statement of a script, which has run."""

    job_id: str
    sql: str
    frames: tuple[Frame, ...]  # Its own, and then those of the CALLs that led to it.
    began_ms: int
    progress: Progress  # Its own share of the job's.
    tags: Tags
    ending: QueryOutcome | KeyakiError
