"""The work of a query job: the result cache, or else the statement runner."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from keyaki.algebra.expressions import Expr
from keyaki.base.caching import memory_of
from keyaki.base.pacing import paced
from keyaki.base.store import now_ms
from keyaki.catalog import DatasetName
from keyaki.catalog.access import Budget
from keyaki.export.json import refuse_null_elements
from keyaki.jobs.cache import CachedResult, ResultCache
from keyaki.jobs.erasure import Erasure
from keyaki.jobs.job import Job
from keyaki.jobs.lifecycle import OwnJobs
from keyaki.jobs.record import JobName, JobRecord, Origin, Report
from keyaki.jobs.results import Results
from keyaki.jobs.sql_text import begins_as_query, is_lone_query
from keyaki.protocol.gateway import CLUSTER
from keyaki.scheduler.turns import Turn
from keyaki.types import Kind
from keyaki.warehouse.access import Principal
from keyaki.warehouse.budgets import Allowance, over_budget
from keyaki.warehouse.destinations import Destination
from keyaki.warehouse.external.definition import ExternalDefinition
from keyaki.warehouse.statements.requests import (
    QueryOutcome,
    QueryRequest,
    Step,
    Tags,
    bearing_on_results,
)
from keyaki.warehouse.statements.runner import QueryRunner
from keyaki.warehouse.transaction import Warehouse

MAX_CHILDREN = 1000  # So that one long loop does not push every other job out of the list.


@dataclass(frozen=True, kw_only=True)
class QueryJob:
    sql: str
    principal: Principal
    project: str
    default_dataset: DatasetName | None
    # As the client gave them, and how to make constants of them, which a cache hit is spared.
    parameter_text: bytes
    parameters: Callable[[], Mapping[str | int, Expr]]
    destination: Destination | None
    maximum_bytes_billed: int | None
    use_cache: bool
    allow_null_elements: bool  # In the result's arrays. BigQuery's API does not.
    dry_run: bool
    table_definitions: Mapping[str, ExternalDefinition] = field(default_factory=dict)
    session_id: str | None = None
    creates_session: bool = False
    settings: Mapping[str, str] = field(default_factory=dict)

    @property
    def writes(self) -> bool:
        return self.destination is not None or not is_lone_query(self.sql)

    def cache_key(self) -> bytes:
        scope = (
            self.project,
            self.default_dataset,
            self.allow_null_elements,
            bearing_on_results(self.settings),
        )
        context = repr((self.principal.name, self.principal.stamp, *scope, len(self.sql)))
        return hashlib.sha256((context + self.sql).encode() + self.parameter_text).digest()


class Queries:
    def __init__(
        self,
        warehouse: Warehouse,
        jobs: OwnJobs,
        results: Results,
        erasure: Erasure,
        budget: Budget,
        maximum_bytes_billed: int | None,
    ) -> None:
        """`budget` is the cluster's, and `maximum_bytes_billed` is for queries that set none."""
        self._erasure = erasure
        self._budget = budget
        self._runner = QueryRunner()
        self._warehouse = warehouse
        self._jobs = jobs
        self._results = results
        self._maximum_bytes_billed = maximum_bytes_billed
        self.cache = ResultCache()
        erasure.caches += [self.cache.clear, self._runner.forget_plans]

    def allowance(self, principal: Principal, maximum_bytes_billed: int | None = None) -> Allowance:
        budgets = {principal.name: principal.budget, CLUSTER: self._budget}
        return Allowance(budgets, maximum_bytes_billed or self._maximum_bytes_billed)

    async def run(self, query: QueryJob, job: Job) -> Report:
        may_hit = query.destination is None and begins_as_query(query.sql)
        has_own_names = job.record.session_id or query.table_definitions
        if query.dry_run or not query.use_cache or not may_hit or has_own_names:
            return (await self._execute(query, job)).report
        key = query.cache_key()
        _tag(job.record, Tags.of(query.settings))  # A cache hit never reaches the runner.
        # With a result at hand, the query runs only if that proves out of date.
        run = partial(self._execute, query, job, has_changed=key in self.cache)
        report, hit = await self.cache.get(key, run)
        return replace(report, cache_hit=True, bytes_processed=0) if hit else report

    async def _execute(
        self, query: QueryJob, job: Job, *, has_changed: bool = False
    ) -> CachedResult:
        allowance = self.allowance(query.principal, query.maximum_bytes_billed)
        async with AsyncExitStack() as turns:
            for name, budget in () if query.dry_run else allowance.budgets.items():
                if (most := budget.queries_at_once) is not None:
                    turn = self._warehouse.engine.take_turn(Turn(f"{most} of {name}", most, ""))
                    if not await turns.enter_async_context(turn):
                        raise over_budget(name, f"run {most} queries at once")
            return await self._perform(query, job, allowance, has_changed=has_changed)

    async def _perform(
        self, query: QueryJob, job: Job, allowance: Allowance, *, has_changed: bool
    ) -> CachedResult:
        record = job.record

        async def record_step(step: Step) -> None:
            if record.children < MAX_CHILDREN:
                await self._jobs.add_finished(child_of(record, step, self._results))

        request = QueryRequest(
            sql=query.sql,
            project=query.project,
            result_prefix=self._results.new_prefix(),
            job_id=record.name.id,
            created_ms=record.created_ms,
            location=record.location,
            default_dataset=query.default_dataset,
            parameters=await paced(query.parameters) if query.parameter_text else {},
            destination=query.destination,
            table_definitions=query.table_definitions,
            session=record.session_id,
            creates_session=query.creates_session,
            settings=query.settings,
            on_tags=partial(_tag, record),
            on_step=None if query.dry_run else record_step,
            erase=self._erasure.run,
            use_cache=query.use_cache,
            has_changed=has_changed,
        )
        transaction = self._warehouse.transaction(
            query.principal,
            record.progress,
            job.trail,
            dry_run=query.dry_run,
            allowance=allowance,
        )
        outcome = await self._runner.run(transaction, request)
        report = Report.of(outcome)
        if outcome.rows is None or query.dry_run:
            return CachedResult(report, None)
        has_arrays = any(each.type.contains(Kind.ARRAY) for each in outcome.fields)
        if has_arrays and outcome.rows.table is not None and not query.allow_null_elements:
            for batch in outcome.rows.table.to_batches():
                refuse_null_elements(batch, outcome.fields)
        prefix, reads = request.result_prefix, outcome.reads
        result = self._results.add(prefix, outcome.fields, outcome.rows, record.created_ms)
        results, gate = self._results, transaction.gate

        async def is_current() -> bool:
            assert reads is not None
            return results.is_fresh(result) and await gate.are_current(reads)

        report = replace(report, result=result)
        return (
            CachedResult(report, None)
            if reads is None
            else CachedResult(report, is_current, memory_of(reads))
        )


def _tag(record: JobRecord, tags: Tags) -> None:
    record.transaction_id = tags.transaction_id
    if tags.labels:
        labels = {**(record.configuration.get("labels") or {}), **tags.labels}
        record.configuration = {**record.configuration, "labels": labels}


def child_of(parent: JobRecord, step: Step, results: Results) -> JobRecord:
    """The record of a script's statement. Counts it in its parent, and keeps its rows."""
    own = step.frames[0]
    child = JobRecord(
        name=JobName(parent.name.project, step.job_id),
        location=parent.location,
        owner=parent.owner,
        lease=parent.lease,
        kind="query",
        configuration={
            "query": {"query": step.sql},
            "labels": parent.configuration.get("labels") or {},
        },
        writes=parent.writes,
        progress=step.progress,
        created_ms=step.began_ms,
        ended_ms=now_ms(),
        origin=Origin(parent.name.id, own.position, own.procedure, step.frames[1:]),
        session_id=parent.session_id,
    )
    _tag(child, step.tags)
    parent.children += 1
    if not isinstance(outcome := step.ending, QueryOutcome):
        child.failure = outcome.failure()
        return child
    child.report = Report.of(outcome)
    if outcome.rows is not None:
        result = results.add(results.new_prefix(), outcome.fields, outcome.rows, step.began_ms)
        child.report = replace(child.report, result=result)
    return child
