"""Jobs as INFORMATION_SCHEMA.JOBS shows them."""

import asyncio
from typing import Literal

from keyaki.root.access import Principal
from keyaki.root.catalog import JobSummary
from keyaki.root.jobs.lifecycle import Jobs
from keyaki.root.jobs.record import JobKind, JobRecord

_JOB_TYPES: dict[JobKind, Literal["QUERY", "LOAD", "COPY", "EXTRACT"]] = {
    "query": "QUERY",
    "load": "LOAD",
    "copy": "COPY",
    "extract": "EXTRACT",
}


async def summaries(jobs: Jobs, principal: Principal, project: str) -> list[JobSummary]:
    records = await jobs.visible(principal, project)
    return await asyncio.to_thread(lambda: [_summary(record) for record in records])


def _summary(record: JobRecord) -> JobSummary:
    query = record.configuration.get("query")
    return JobSummary(
        job_id=record.name.id,
        user=record.owner,
        job_type=_JOB_TYPES[record.kind],
        state=record.state,
        created_ms=record.created_ms,
        started_ms=record.created_ms,
        ended_ms=record.ended_ms,
        query=record.sql,
        statement_type=record.report.statement_type,
        priority=("BATCH" if query.get("priority") == "BATCH" else "INTERACTIVE")
        if query
        else None,
        bytes_processed=record.bytes_processed,
        slot_ms=round(record.progress.slot_ms),
        cache_hit=record.report.cache_hit if query else None,
        failure=record.failure,
        destination=record.destination,
        referenced_tables=record.report.referenced_tables,
        labels={
            k: v for k, v in (record.configuration.get("labels") or {}).items() if v is not None
        },
    )
