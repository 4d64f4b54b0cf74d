"""What is remembered of a job, in memory and in the object store."""

import hashlib
import re
from typing import Any, Literal

import msgspec

from keyaki.core.errors import Failure
from keyaki.core.store import FORMAT
from keyaki.core.tables import Field, TableName
from keyaki.root.engine.progress import Progress
from keyaki.root.loading import LoadOutcome
from keyaki.root.results.sources import RowFile
from keyaki.root.statements import DdlEffect, DmlCounts

JobKind = Literal["query", "load", "copy", "extract"]

# A query's result can be fetched as a table of this dataset, named by its job's key.
_RESULTS_DATASET = "_results"


class JobName(msgspec.Struct, frozen=True):
    project: str
    id: str

    def __str__(self) -> str:
        return f"{self.project}:{self.id}"

    @property
    def key(self) -> str:
        """Stands for the name in object keys, where a client's text has no place."""
        return hashlib.sha256(f"{self.project}/{self.id}".encode()).hexdigest()[:40]

    @property
    def result_table(self) -> TableName:
        return TableName(self.project, _RESULTS_DATASET, f"anon{self.key}")


def job_key_behind(name: TableName) -> str | None:
    """The key of the job whose result has this name, if it is the name of a result."""
    found = re.fullmatch("anon([0-9a-f]{40})", name.table)
    return found[1] if found and name.dataset == _RESULTS_DATASET else None


class Result(msgspec.Struct, frozen=True):
    """Where a query's rows are. Jobs that the cache answers share one with the job that ran."""

    prefix: str
    rows: int
    bytes: int
    expires_ms: int
    files: tuple[RowFile, ...] | None = None  # None for a small result, which is one Arrow frame.


class Report(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a job did, once it has succeeded."""

    statement_type: str | None = None
    fields: tuple[Field, ...] = ()
    result: Result | None = None
    destination: TableName | None = None
    cache_hit: bool = False
    bytes_processed: int = 0
    written_rows: int = 0
    referenced_tables: tuple[TableName, ...] = ()
    dml: DmlCounts | None = None
    ddl: DdlEffect | None = None
    load: LoadOutcome | None = None
    extracted_files: tuple[int, ...] = ()  # For each destination URI.


class JobRecord(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    name: JobName
    location: str
    owner: str  # The name of the token that started it.
    kind: JobKind
    configuration: dict[str, Any]  # BigQuery's JobConfiguration, as the client gave it.
    writes: bool  # Whether running it twice might differ from running it once.
    dry_run: bool = False
    progress: Progress
    created_ms: int
    ended_ms: int | None = None
    report: Report = Report()
    failure: Failure | None = None

    @property
    def state(self) -> str:
        return "RUNNING" if self.ended_ms is None else "DONE"

    @property
    def sql(self) -> str | None:
        return self.configuration["query"]["query"] if self.kind == "query" else None

    @property
    def destination(self) -> TableName | None:
        return self.name.result_table if self.report.result else self.report.destination

    @property
    def chosen_destination(self) -> TableName | None:
        """The table that a query was told to put its rows in, once it has."""
        is_chosen = self.kind == "query" and self.configuration["query"].get("destinationTable")
        return self.report.destination if is_chosen and not self.dry_run else None

    @property
    def bytes_processed(self) -> int:
        is_done = self.ended_ms is not None and self.failure is None
        return self.report.bytes_processed if is_done else self.progress.bytes_scanned

    @property
    def bytes_billed(self) -> int:
        return 0 if self.dry_run else self.bytes_processed

    def check(self) -> None:
        if self.failure is not None:
            raise self.failure.error()
