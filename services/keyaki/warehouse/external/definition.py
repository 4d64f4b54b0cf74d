"""Settles an external table's columns, for SQL, REST and a query's tableDefinitions alike."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from keyaki.base.errors import KeyakiError, unsupported
from keyaki.base.store import ObjectStore
from keyaki.catalog.tables import External, Field, Mode, Table, by_name
from keyaki.ingest.options import checked_options
from keyaki.protocol.loads import SourceFormat, SourceOptions
from keyaki.warehouse.destinations import Destination
from keyaki.warehouse.loading.hive import Hive
from keyaki.warehouse.loading.options import FILE_OPTIONS, Given, source_options
from keyaki.warehouse.loading.plan import LoadRequest, plan_load
from keyaki.warehouse.transaction import Transaction
from keyaki.warehouse.uris import check_pattern, find_files


@dataclass(frozen=True)
class ExternalDefinition:
    """As its owner gave it."""

    options: Given  # From `file_options`.
    fields: tuple[Field, ...]
    hive: Hive | None
    autodetect: bool


async def defined(transaction: Transaction, table: Table, definition: ExternalDefinition) -> Table:
    """The table, as an external one. Files are looked at only for what is to be detected."""
    transaction.gate.principal.check_files("define an external table, which reads files")
    if any(field.default for field in definition.fields):
        raise unsupported("A default value in an external table")
    return await asyncio.to_thread(_defined, transaction.store, table, definition)


def _defined(store: ObjectStore, table: Table, definition: ExternalDefinition) -> Table:
    options, fields, hive = dict(definition.options), definition.fields, definition.hive
    if table.external:  # The API, which is changing it, has no way to repeat these.
        options |= {
            n: v for n, v in table.external.options.items() if not FILE_OPTIONS[n].rest_path
        }
    uris, reading = tuple(options["uris"]), checked_options(source_options(options))
    for uri in uris:
        check_pattern(uri)
        if hive and not uri.startswith(hive.folder):
            raise KeyakiError(f"{uri} is not under the Hive partitions' prefix, {hive.prefix}")
    keys = hive.columns if hive else ()
    if not fields or definition.autodetect or (hive and not keys):
        request = LoadRequest(
            destination=Destination(table=table.name),
            options=reading,
            fields=fields or None,
            autodetect=definition.autodetect,
            hive=hive,
        )
        plan = plan_load(store, request, find_files(uris), None)
        # A later file may have NULLs where these have none.
        fields = plan.fields if fields else tuple(map(_nullable, plan.fields))
        keys = fields[len(fields) - plan.partition_keys :]
        if (
            definition.autodetect
            and reading.format is SourceFormat.CSV
            and not reading.source_column_match
        ):
            options |= _as_detected([piece.options for piece in plan.pieces])
    if hive:
        options["hive_partition_uri_prefix"] = hive.prefix
    columns = by_name(keys) | by_name(fields)
    fields += tuple(key for key in keys if key.name.lower() not in by_name(fields))
    names = tuple(columns[key.name.lower()].name for key in keys)
    external = External(options, names, hive.mode if hive else None, definition.autodetect)
    return replace(table, fields=fields, external=external)


def _as_detected(found: Sequence[SourceOptions]) -> dict[str, Any]:
    """What all the files agree on, so that one with few rows is later read in the same way."""
    seen: dict[str, set[Any]] = {
        "field_delimiter": {each.field_delimiter or "," for each in found},
        "skip_leading_rows": {each.skip_leading_rows or 0 for each in found},
    }
    return {name: values.pop() for name, values in seen.items() if len(values) == 1}


def _nullable(field: Field) -> Field:
    mode = Mode.NULLABLE if field.mode is Mode.REQUIRED else field.mode
    return replace(field, mode=mode, fields=tuple(map(_nullable, field.fields)))
