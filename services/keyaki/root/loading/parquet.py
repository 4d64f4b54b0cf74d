"""A Parquet file's schema as BigQuery would load it, and the sizes of its row groups."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
from msgspec.structs import replace

from keyaki.core.errors import KeyakiError
from keyaki.core.loads import SourceFile, SourceOptions
from keyaki.core.rows.parquet import is_bytes, is_list, is_text, open_parquet, plain_type
from keyaki.core.store import ObjectStore
from keyaki.core.tables import Field, Mode
from keyaki.core.types import Kind

_KINDS: dict[Callable[[pa.DataType], bool], Kind] = {
    pa.types.is_boolean: Kind.BOOL,
    pa.types.is_integer: Kind.INT64,
    pa.types.is_duration: Kind.INT64,
    pa.types.is_null: Kind.INT64,
    pa.types.is_floating: Kind.FLOAT64,
    pa.types.is_decimal: Kind.NUMERIC,
    is_text: Kind.STRING,
    is_bytes: Kind.BYTES,
    pa.types.is_date: Kind.DATE,
    pa.types.is_time: Kind.TIME,
    pa.types.is_timestamp: Kind.TIMESTAMP,  # With or without a zone, as in BigQuery.
}


@dataclass(frozen=True)
class Footer:
    file: SourceFile
    schema: pa.Schema
    group_rows: list[int]

    @staticmethod
    def read(store: ObjectStore, file: SourceFile) -> "Footer":
        with open_parquet(store, file) as parquet:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            return Footer(file, parquet.schema_arrow, [group.num_rows for group in groups])


def detect_fields(footers: list[Footer], options: SourceOptions) -> tuple[Field, ...]:
    """Every column that any file has. One that some file lacks is NULLABLE."""
    return _Mapper(options).fields([[*footer.schema] for footer in footers])


@dataclass(frozen=True)
class _Mapper:
    """Takes, wherever it takes a list, what each file has in one place of the schema."""

    options: SourceOptions

    def fields(self, structs: list[list[pa.Field]]) -> tuple[Field, ...]:
        by_name: dict[str, list[pa.Field]] = {}
        for members in structs:
            for member in members:
                by_name.setdefault(member.name.lower(), []).append(member)
        fields = []
        for versions in by_name.values():
            field = self._field(versions[0].name, [version.type for version in versions])
            always = len(versions) == len(structs) and not any(v.nullable for v in versions)
            is_required = always and field.mode is not Mode.REPEATED
            fields.append(replace(field, mode=Mode.REQUIRED) if is_required else field)
        return tuple(fields)

    def _field(self, name: str, types: list[pa.DataType]) -> Field:
        first = next((type_ for type_ in types if not pa.types.is_null(type_)), types[0])
        if isinstance(first, pa.JsonType):
            return Field(name, Kind.JSON)
        plain = [plain_type(type_) for type_ in types]
        if pa.types.is_struct(plain_type(first)):
            structs = [[*type_] for type_ in plain if pa.types.is_struct(type_)]
            return Field(name, Kind.STRUCT, fields=self.fields(structs))
        if not is_list(plain_type(first)):
            return Field(name, self._kind(name, plain_type(first)))
        element = self._field("element", [type_.value_type for type_ in plain if is_list(type_)])
        if pa.types.is_map(first):
            pairs = replace(element, name="key_value", mode=Mode.REPEATED)
            return (
                replace(pairs, name=name) if self.options.maps_as_arrays else _holding(name, pairs)
            )
        if not self.options.enable_list_inference:
            return _holding(name, _holding("list", element, Mode.REPEATED))
        if element.mode is Mode.REPEATED:
            return _holding(name, element, Mode.REPEATED)
        return replace(element, name=name, mode=Mode.REPEATED)

    def _kind(self, name: str, type_: pa.DataType) -> Kind:
        for matches, kind in _KINDS.items():
            if matches(type_):
                return kind
        raise KeyakiError(f"The Parquet type {type_} of column {name} is not supported")


def _holding(name: str, member: Field, mode: Mode = Mode.NULLABLE) -> Field:
    return Field(name, Kind.STRUCT, mode, (member,))
