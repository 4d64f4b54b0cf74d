"""INFORMATION_SCHEMA.JOBS, over the job records that the root keeps."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from keyaki.core.errors import Failure
from keyaki.core.tables import TableName
from keyaki.root.access import Principal


@dataclass(frozen=True, kw_only=True)
class JobSummary:
    job_id: str
    user: str
    job_type: Literal["QUERY", "LOAD", "COPY", "EXTRACT"]
    state: str
    created_ms: int
    started_ms: int | None = None
    ended_ms: int | None = None
    query: str | None = None
    statement_type: str | None = None
    priority: str | None = None
    bytes_processed: int | None = None
    slot_ms: int | None = None
    cache_hit: bool | None = None
    failure: Failure | None = None
    destination: TableName | None = None
    referenced_tables: Sequence[TableName] = ()
    labels: Mapping[str, str] = field(default_factory=dict)


# The jobs of a project that a principal may see.
JobLister = Callable[[Principal, str], Awaitable[Sequence[JobSummary]]]
