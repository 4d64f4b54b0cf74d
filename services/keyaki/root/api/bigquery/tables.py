"""The tables and tabledata collections: tables, views, and the results of queries."""

import dataclasses
from functools import partial
from typing import Any, Literal

from aiohttp import web
from msgspec.structs import replace

from keyaki.base.errors import KeyakiError, QueryError
from keyaki.catalog import DatasetName, TableSummary
from keyaki.catalog.options import rfc3339, with_options
from keyaki.catalog.schema import with_ingestion_time
from keyaki.catalog.scratch import job_key_behind
from keyaki.catalog.tables import Field, MaterializedView, Table, TableOrView, View
from keyaki.root.api.bigquery import materialized_views
from keyaki.root.api.bigquery.constraints import Constraints, constraints_document, with_constraints
from keyaki.root.api.bigquery.external import definition_of, external_document
from keyaki.root.api.bigquery.names import TableReference, dataset_of, table_of, table_reference
from keyaki.root.api.bigquery.pages import ListPaging, RowPaging, list_page, row_page
from keyaki.root.api.bigquery.resources import changed_document, options_document, split_options
from keyaki.root.api.bigquery.schema import (
    LayoutOptions,
    RoundingMode,
    Schema,
    layout_document,
    schema_document,
    select_fields,
)
from keyaki.root.api.context import ApiCall
from keyaki.root.api.options import (
    Document,
    Options,
    QueryString,
    parse,
    read_body,
    read_document,
    read_query_string,
)
from keyaki.root.api.replies import int64, json_reply, present
from keyaki.root.api.transfers import reserve_rows
from keyaki.shards.partitions import split_decorator
from keyaki.warehouse.definitions import (
    alter_table,
    create_table,
    drop_partition,
    with_columns,
    with_query,
)
from keyaki.warehouse.external.definition import defined
from keyaki.warehouse.loading.streaming import stream
from keyaki.warehouse.lookup.wildcards import wildcard_summary
from keyaki.warehouse.relations import visible_fields


class ViewDefinition(Options, frozen=True):
    query: str
    use_legacy_sql: bool = False


class TableResource(LayoutOptions, frozen=True, kw_only=True):
    harmless = (
        *("kind", "id", "etag", "selfLink", "type", "location", "creationTime", "lastModifiedTime"),
        *("numRows", "numBytes", "numTotalLogicalBytes", "numTotalPhysicalBytes", "numPartitions"),
        *("materializedViewStatus", "snapshotDefinition", "cloneDefinition", "keyaki"),
        *("numActiveLogicalBytes", "numActivePhysicalBytes", "numCurrentPhysicalBytes"),
        *("numLongTermBytes", "numLongTermLogicalBytes", "numLongTermPhysicalBytes"),
        *("numPhysicalBytes", "numTimeTravelPhysicalBytes", "streamingBuffer"),
        *("partitionDefinition", "policyMember", "replicas", "restrictions"),
    )

    table_reference: TableReference | None = None
    schema: Schema | None = None
    view: ViewDefinition | None = None
    materialized_view: materialized_views.MaterializedViewOptions | None = None
    default_rounding_mode: RoundingMode | None = None
    table_constraints: Constraints | None = None
    external_data_configuration: Document | None = None


def _kind(document: Document) -> type[TableOrView]:
    if document.get("materializedView") is None:
        return Table if document.get("view") is None else View
    if document.get("view") is not None:
        raise KeyakiError("Give view or materializedView, not both")
    return MaterializedView


def _parse(document: Document) -> tuple[TableResource, dict[str, Any]]:
    values, others = split_options(document, _kind(document))
    return parse(TableResource, others), values


class TableView(QueryString, frozen=True):
    # Every view gets all that there is.
    view: Literal["TABLE_METADATA_VIEW_UNSPECIFIED", "BASIC", "STORAGE_STATS", "FULL"] | None = None
    selected_fields: str | None = None


async def list_(call: ApiCall) -> web.Response:
    summaries = await call.gate.tables(dataset_of(call))
    paging = read_query_string(call.request, ListPaging)
    page, more = list_page(summaries, paging, lambda summary: summary.table.name.table)
    tables = [_outline(summary.table) for summary in page]
    return json_reply(
        {"kind": "bigquery#tableList", "tables": tables, "totalItems": len(summaries), **more}
    )


async def get(call: ApiCall) -> web.Response:
    selection = read_query_string(call.request, TableView).selected_fields
    if (name := table_of(call)).table.endswith("*"):
        summary = wildcard_summary(name, await call.gate.tables(DatasetName.of(name)))
    else:
        summary = await call.gate.summary(name)
    if selection is not None:
        fields = select_fields(summary.table.fields, selection)
        summary = replace(summary, table=replace(summary.table, fields=fields))
    return await _reply(call, summary)


async def insert(call: ApiCall) -> web.Response:
    dataset = dataset_of(call)
    resource, values = await call.compute(partial(_parse, await read_document(call.request)))
    reference = resource.table_reference
    name = None if reference is None else reference.name(dataset.project)
    if name is None or DatasetName.of(name) != dataset:
        raise KeyakiError("A table needs a tableReference that names the dataset in the URL")
    table = await _described(call, resource, values, Table(name=name, fields=()))
    table = with_ingestion_time(table) if isinstance(table, Table) else table
    created = await create_table(call.transaction(), table)
    return await _reply(call, TableSummary(created.table))


async def update(call: ApiCall) -> web.Response:
    name = table_of(call)
    summary = await call.gate.target(name)
    current = summary.table
    document = await changed_document(call.request, _document(summary))
    resource, values = await call.compute(partial(_parse, document))
    if resource.table_reference and resource.table_reference.name(name.project) != name:
        raise KeyakiError("A table is renamed with ALTER TABLE ... RENAME TO")
    if _kind(document) is not type(current):
        raise KeyakiError("A table cannot become a view, nor a view anything else")
    wanted = await _described(call, resource, values, current)
    updated = await alter_table(call.transaction(), current, wanted)
    return await _reply(call, replace(summary, table=updated))


async def delete(call: ApiCall) -> web.Response:
    name, partition = split_decorator(table_of(call))
    if partition is None:
        await call.transaction().drop_table(name)
    else:
        await drop_partition(call.transaction(), name, partition)
    return web.Response(status=204)


async def _described(
    call: ApiCall, resource: TableResource, values: dict[str, Any], current: TableOrView
) -> TableOrView:
    """The table or view as the resource and the values of its options describe it."""
    declared = resource.schema.columns() if resource.schema else None
    if resource.table_constraints and (resource.view or resource.materialized_view):
        raise KeyakiError("A view cannot have tableConstraints")
    files = resource.external_data_configuration
    if files is not None and (resource.view or resource.materialized_view):
        raise KeyakiError("A view cannot have an externalDataConfiguration")
    if (definition := resource.materialized_view) is not None:
        sql, transaction = definition.query, call.transaction()
        materialized_views.check_change(current, definition)
        view = await with_query(transaction, current, sql, declared or (), MaterializedView)
        return with_options(view, values | materialized_views.attributes(definition, resource))
    if resource.view is None:
        assert isinstance(current, Table)
        if current.id and (files is None) != (current.external is None):
            raise KeyakiError("A table cannot become an external table, nor the other way round")
        fields = visible_fields(current) if declared is None else declared
        table = (
            with_columns(current, fields)
            if files is None
            else await _external(call, current, files, fields)
        )
        values["require_partition_filter"] |= resource.needs_partition_filter
        clustering = resource.clustering.fields
        table = replace(table, partitioning=resource.partitioning, clustering=clustering)
        return with_options(with_constraints(table, resource.table_constraints), values)
    if resource.view.use_legacy_sql:
        raise QueryError("Legacy SQL is not supported")
    if resource.partitioning or resource.clustering.fields:
        raise KeyakiError("A view cannot be partitioned or clustered")
    view = await with_query(call.transaction(), current, resource.view.query, declared or ())
    return with_options(view, values)


async def _external(
    call: ApiCall, current: Table, files: Document, fields: tuple[Field, ...]
) -> Table:
    if current.external and (files, fields) == (external_document(current), current.fields):
        return current
    call.gate.writable(current.name)  # Before any file is looked at.
    definition = await call.compute(
        partial(definition_of, files, "externalDataConfiguration", fields)
    )
    return await defined(call.transaction(), current, definition)


async def _reply(call: ApiCall, summary: TableSummary) -> web.Response:
    location = await call.gate.location(summary.table.name)
    return json_reply(_document(summary) | {"location": location})


def _outline(table: TableOrView) -> Document:
    document = present(
        kind="bigquery#table",
        id=str(table.name),
        tableReference=table_reference(table.name),
        creationTime=int64(table.created_ms),
    )
    if isinstance(table, MaterializedView):
        document |= {"type": "MATERIALIZED_VIEW", **layout_document(table)}
    elif isinstance(table, View):
        document |= {"type": "VIEW", "view": {"query": table.sql, "useLegacySql": False}}
    elif table.external:
        document["type"] = "EXTERNAL"
    else:
        document |= {"type": "SNAPSHOT" if table.is_snapshot else "TABLE", **layout_document(table)}
        if (base := table.base) is not None:
            kind = "snapshot" if base.is_snapshot else "clone"
            document[f"{kind}Definition"] = {
                "baseTableReference": table_reference(base.name),
                f"{kind}Time": rfc3339(base.time_ms),
            }
        if table.partitioning:
            document["requirePartitionFilter"] = False
    return document | options_document(replace(table, description=None))


def _document(summary: TableSummary) -> Document:
    table = summary.table
    is_partitioned = isinstance(table, Table) and table.partitioning is not None
    document = present(
        **_outline(table),
        etag=table.etag,
        description=table.description,
        schema=schema_document(visible_fields(table)),
        tableConstraints=constraints_document(table.keys) if isinstance(table, Table) else None,
        lastModifiedTime=int64(table.modified_ms),
    )
    sizes = present(
        numRows=int64(summary.rows),
        numBytes=int64(summary.bytes),
        numTotalLogicalBytes=int64(summary.bytes),
        numTotalPhysicalBytes=int64(summary.stored_bytes),
        numPartitions=int64(summary.partitions) if is_partitioned else None,
        keyaki=present(shards=summary.shards, location=summary.location),
    )
    document |= {} if summary.hides_size else sizes
    if isinstance(table, Table) and table.external:
        document.pop("keyaki", None)  # It has no shards, and its rows are not in a Delta table.
        document["externalDataConfiguration"] = external_document(table)
    if isinstance(table, MaterializedView):
        document |= materialized_views.document(table, summary.refresh)
    return document


class DataPaging(RowPaging, frozen=True):
    selected_fields: str | None = None


async def list_rows(call: ApiCall) -> web.Response:
    name, paging = table_of(call), read_query_string(call.request, DataPaging)
    _, pin = paging.position
    await reserve_rows(call.request)
    reading = await call.gate.rows(name, pin)
    rows = reading.rows
    if paging.selected_fields is not None:
        rows = dataclasses.replace(rows, fields=select_fields(rows.fields, paging.selected_fields))
    page = await row_page(rows, paging, reading.pin, is_result=bool(job_key_behind(name)))
    return json_reply({"kind": "bigquery#tableDataList", **page})


async def insert_all(call: ApiCall) -> web.Response:
    """The body goes to the gateway unparsed."""
    errors = await stream(call.transaction(), table_of(call), await read_body(call.request))
    return json_reply(
        present(kind="bigquery#tableDataInsertAllResponse", insertErrors=errors or None)
    )
