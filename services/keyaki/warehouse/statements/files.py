"""LOAD DATA and CREATE EXTERNAL TABLE, and the load jobs that run in a session."""

import dataclasses
from typing import Any

import pyarrow as pa
from msgspec.structs import astuple, replace

from keyaki.base.errors import KeyakiError, QueryError, unsupported
from keyaki.base.pacing import paced
from keyaki.catalog.checks import check_table
from keyaki.catalog.options import check_options, with_options
from keyaki.catalog.tables import (
    INGESTION_TIME,
    TEMPORARY_TABLES,
    Field,
    Table,
    TableName,
    by_name,
    new_table_id,
)
from keyaki.shards.partitions import split_by_partition
from keyaki.sql import statements as sql
from keyaki.sql.binder.ddl import bind_layout, bind_partitioning
from keyaki.types import Kind
from keyaki.types.arrow import arrow_type
from keyaki.warehouse.definitions import alter_table, with_references
from keyaki.warehouse.destinations import Destination, WriteDisposition, plan_commit, table_to_write
from keyaki.warehouse.effects import DdlEffect, Effect
from keyaki.warehouse.external.definition import ExternalDefinition, defined
from keyaki.warehouse.held_changes import Status
from keyaki.warehouse.loading.loader import carry_out, files_of, load, plan_for_destination
from keyaki.warehouse.loading.options import FILE_OPTIONS, file_options, hive_of, source_options
from keyaki.warehouse.loading.plan import LoadRequest
from keyaki.warehouse.lookup.names import SESSION
from keyaki.warehouse.relations import visible_fields, without_rows
from keyaki.warehouse.statements import create
from keyaki.warehouse.statements.requests import QueryOutcome
from keyaki.warehouse.statements.sessions import job_scope
from keyaki.warehouse.statements.state import QueryState
from keyaki.warehouse.statements.values import option_value, option_values


async def create_external_table(
    state: QueryState, statement: sql.CreateExternalTable
) -> QueryOutcome:
    table = Table(name=state.permanent_target(statement.path, "Table"), fields=statement.fields)
    of_files = {name: value for name, value in statement.options.items() if name in FILE_OPTIONS}
    others = {name: value for name, value in statement.options.items() if name not in of_files}
    options = await _given(state, of_files)
    hive = hive_of(options, statement.partition_columns)
    kind = "CREATE_EXTERNAL_TABLE"
    if statement.if_not_exists and await state.gate.find_target(table.name):  # No file is needed.
        return QueryOutcome(
            statement_type=kind, ddl=DdlEffect("SKIP", "table", astuple(table.name))
        )
    definition = ExternalDefinition(
        options, statement.fields, hive, autodetect=not statement.fields
    )
    table = await defined(state.transaction, table, definition)
    for key in statement.keys:
        table = create.with_key(state, table, key)
    statement = dataclasses.replace(statement, options=others)
    return await create.create(state, statement, kind, table)


async def define_tables(state: QueryState) -> None:
    """The external tables that only this job has."""
    for name, definition in state.request.table_definitions.items():
        table = Table(name=TableName(*TEMPORARY_TABLES, name), id=new_table_id(), fields=())
        table = await defined(state.transaction, table, definition)
        await paced(check_table, table)
        state.scope.defined_tables[name] = table


async def load_data(state: QueryState, statement: sql.LoadData) -> QueryOutcome:
    transaction = state.transaction
    state.gate.principal.check_files("load from a URI")
    values = await option_values(state, statement.options, Table)
    request = await _load_request(state, statement)
    files, name = await files_of(request), request.destination.table
    if name.is_temporary:  # It goes with its script or session.
        values.pop("expires_ms", None)
    plan = await plan_for_destination(transaction, request, files)
    destination = await _laid_out(state, statement, request.destination, plan.fields)
    commit = await plan_commit(state.gate, destination, plan.fields)
    table = with_options(commit.table, values)
    check_table(table)
    check_options(table, commit.table)
    if alters := table != commit.table and not commit.create_if_needed:
        await state.gate.check_rewritable(name)
        # If this root is lost between the two changes, no other may load the rows again.
        await transaction.witness.begin_script()
    ends_with_job = name.is_temporary and state.request.session is None
    outcome = QueryOutcome(statement_type="LOAD_DATA", destination=None if ends_with_job else name)
    outcome = await carry_out(transaction, plan, files, replace(commit, table=table), outcome)
    if statement.temporary:
        state.scope.temporary_tables[statement.path[-1]] = name
    if transaction.dry_run:
        transaction.guesses.tables[name] = without_rows(table)
    elif alters:
        await _set_options(state, name, values)
    return outcome


async def _load_request(state: QueryState, statement: sql.LoadData) -> LoadRequest:
    options = await _given(state, statement.file_options)
    if options.get("require_hive_partition_filter"):
        raise unsupported("The option require_hive_partition_filter of LOAD DATA")
    write = WriteDisposition.TRUNCATE if statement.overwrite else WriteDisposition.APPEND
    if statement.temporary:
        name = await create.table_name(state, statement.path, temporary=True)
    else:
        name = state.scope.table(statement.path)
    # A dry run has not made the script's earlier temporary tables, so it plans to create this one.
    is_temporary = statement.temporary or state.scope.is_temporary(name)
    expires_ms = create.temporary_expiration(state) if is_temporary else None
    destination = Destination(table=name, write=write, expires_ms=expires_ms)
    state.progress.note_table(state.gate.require(destination.right, destination.table))
    found = await state.gate.find_target(destination.table)
    existing = table_to_write(found.table) if found else None
    if statement.partition:
        partition = await _partition(state, statement, existing)
        destination = dataclasses.replace(destination, partition=partition)
    kept = visible_fields(existing) if existing and not destination.replaces_schema else None
    return LoadRequest(
        destination=destination,
        source_uris=tuple(options["uris"]),
        options=source_options(options),
        fields=statement.fields or kept,
        autodetect=not statement.fields,
        hive=hive_of(options, statement.partition_columns),
    )


async def _laid_out(
    state: QueryState, statement: sql.LoadData, destination: Destination, fields: tuple[Field, ...]
) -> Destination:
    """With what names columns, now that they are known."""
    partitioning, clustering = bind_layout(statement.definition, fields)
    table = Table(name=destination.table, fields=fields)
    for key in statement.definition.keys:
        table = create.with_key(state, table, key)
    keys = (await with_references(state.transaction, table, None)).keys
    return dataclasses.replace(
        destination, partitioning=partitioning, clustering=clustering, keys=keys
    )


async def _set_options(state: QueryState, name: TableName, values: dict[str, Any]) -> None:
    """A commit of rows leaves options alone. No lost race may have the rows loaded twice."""
    effect = DdlEffect("ALTER", "table", astuple(name))
    state.transaction.expect(Effect(statement_type="ALTER_TABLE", ddl=effect))
    try:
        table = (await state.gate.target(name)).table
        await alter_table(state.transaction, table, with_options(table, values))
    except KeyakiError as error:
        raise QueryError(f"The rows were loaded, but the OPTIONS were not set: {error}") from None


async def _partition(state: QueryState, statement: sql.LoadData, table: Table | None) -> str:
    """The id of the one that PARTITIONS(...) names."""
    [(name, expr)] = statement.partition.items()
    fields = table.fields if table else (*statement.fields, Field(INGESTION_TIME, Kind.TIMESTAMP))
    if (column := by_name(fields).get(name)) is None:
        raise QueryError(f"PARTITIONS names {name}, which is not in the table or the column list")
    clause = statement.definition.partition
    spec = table.partitioning if table else bind_partitioning(clause, fields) if clause else None
    if spec is None or spec.column.lower() != name:
        raise QueryError(f"PARTITIONS names {name}, and the table is not partitioned by that")
    value = await option_value(state, name, expr, column.type)
    row = pa.table({name: pa.array([value], arrow_type(column.type))})
    return next(split_by_partition(row, row[name], spec))[0]


async def _given(state: QueryState, options: sql.Options) -> dict[str, Any]:
    given = {}
    for name, expr in options.items():
        if (option := FILE_OPTIONS.get(name)) is None:
            raise unsupported(f"The option {name}")
        if (value := await option_value(state, name, expr, option.type.sql)) is not None:
            try:
                given[name] = option.type.from_sql(value)
            except ValueError as error:
                raise QueryError(f"The option {name} {error}") from None
    return file_options(given)


async def load_in_session(state: QueryState, request: LoadRequest) -> Effect:
    """A load job, for which the dataset _SESSION holds the session's temporary tables."""
    async with job_scope(state):
        if (begun := state.transaction.begun) and begun.status is not Status.REFUSED:
            raise KeyakiError("A load cannot run while its session is in a transaction")
        destination = request.destination
        if destination.table.dataset != SESSION:
            return await load(state.transaction, request)
        short = destination.table.table
        name = await create.table_name(state, [short], temporary=True)
        expires_ms = create.temporary_expiration(state)
        destination = dataclasses.replace(destination, table=name, expires_ms=expires_ms)
        effect = await load(state.transaction, replace(request, destination=destination))
        state.scope.temporary_tables[short] = name
        return effect
