"""BigQuery's ExternalDataConfiguration."""

from functools import cache
from typing import Any

import msgspec

from keyaki.catalog.tables import Field, Table
from keyaki.root.api.bigquery.schema import Schema
from keyaki.root.api.options import Document, Options, parse
from keyaki.warehouse.external.definition import ExternalDefinition
from keyaki.warehouse.loading.hive import Hive
from keyaki.warehouse.loading.options import FILE_OPTIONS, file_options

_HIVE = "hivePartitioningOptions"
_JSON_ENCODING = "jsonOptions.encoding"
_PATHS = {name: option.rest_path for name, option in FILE_OPTIONS.items() if option.rest_path}
# The members that are not options of the files.
_OTHERS = {
    "schema": Schema,
    "autodetect": bool,
    _JSON_ENCODING: str,
    f"{_HIVE}.mode": str,
    f"{_HIVE}.fields": tuple[str, ...],  # Output only.
}


def definition_of(
    document: Document, path: str, declared: tuple[Field, ...] = ()
) -> ExternalDefinition:
    """`declared` is the table's own schema, which BigQuery prefers to the one in here."""
    parsed = parse(_reader(), document, path)

    def member(place: str) -> Any:
        group, _, name = place.rpartition(".")
        value = getattr(getattr(parsed, group) if group else parsed, name, None)
        return None if isinstance(value, str) and value.endswith("_UNSPECIFIED") else value

    given = {name: member(place) for name, place in _PATHS.items()}
    given["encoding"] = given["encoding"] or member(_JSON_ENCODING)
    options = file_options({name: value for name, value in given.items() if value is not None})
    hive = None
    if document.get(_HIVE):
        prefix = options.get("hive_partition_uri_prefix", "")
        hive = Hive.of(member(f"{_HIVE}.mode") or "AUTO", prefix)
    fields = declared or (member("schema") or Schema()).columns()
    return ExternalDefinition(options, fields, hive, bool(member("autodetect")))


def external_document(table: Table) -> Document:
    external = table.external
    assert external is not None
    document: Document = {"autodetect": True} if external.autodetect else {}
    is_csv = external.options["format"] == "CSV"
    for name, value in external.options.items():
        if place := _JSON_ENCODING if name == "encoding" and not is_csv else _PATHS.get(name):
            group, _, key = place.rpartition(".")
            shown = str(value) if name == "skip_leading_rows" else value  # It has 64 bits.
            (document.setdefault(group, {}) if group else document)[key] = shown
    if hive := document.get(_HIVE):
        hive |= {"mode": external.hive_mode, "fields": external.partition_columns}
        if external.hive_mode == "CUSTOM":
            columns = filter(None, map(table.field, external.partition_columns))
            keys = "".join(f"/{{{c.name}:{c.kind.forms.api_names[0]}}}" for c in columns)
            hive["sourceUriPrefix"] = hive["sourceUriPrefix"].rstrip("/") + keys
    return msgspec.json.decode(msgspec.json.encode(document), type=Document)  # Lists, as given.


@cache
def _reader() -> Any:
    types = {place: FILE_OPTIONS[name].type.json for name, place in _PATHS.items()} | _OTHERS
    groups: dict[str, list[tuple[str, Any, None]]] = {}
    for place, type_ in types.items():
        group, _, name = place.rpartition(".")
        groups.setdefault(group, []).append((name, type_, None))

    def struct(members: list[tuple[str, Any, None]]) -> Any:
        return msgspec.defstruct("Configuration", members, bases=(Options,), frozen=True)

    top = groups.pop("")
    return struct([*top, *((name, struct(members), None) for name, members in groups.items())])
