"""The columns that samples of CSV files have, and notes on what a user may not expect of them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from keyaki.core.tables import Field
from keyaki.core.types import Kind
from keyaki.root.loading.csv_sample import CsvSample, column_name, column_values
from keyaki.root.loading.text_kinds import detect_kind

_LEGACY_NAMES = {Kind.FLOAT64: "double"}
_THOUSANDS_POINTS = re.compile(r"-?(0|[1-9]\d{0,2}(\.\d{3})?)")
# A number or a date as people write one: "$1,234.50", "(5)", "01/02/2024", "5 Mar 2025".
_FIGURES = re.compile(r"\W*\d[\d\W]*|\d*\W*[A-Z][a-z]{2,8}\W+\d[\d\W]*\d\d")
_NOTED_VALUES = 200


class Columns(NamedTuple):
    fields: list[Field]  # Those of all the files.
    layouts: list[list[str]]  # For each file, the names of its own in order.
    notes: tuple[str, ...]


def detect_columns(samples: list[CsvSample], known: set[str]) -> Columns:
    """`known` has the table's column names, in lower case."""
    # By name in lower case, or by position where there is none.
    texts: dict[str | int, list[str]] = {}
    spellings: dict[str | int, str] = {}
    layouts: list[list[str | int]] = []
    # A file that was split into parts has its header only in the first.
    first_header = next((sample.header for sample in samples if sample.header), None)
    for sample in samples:
        header = sample.header or first_header or [""] * max(map(len, sample.rows[:1]), default=0)
        names = [column_name(heading, known) for heading in header]
        layout = [name.lower() or index for index, name in enumerate(names)]
        seen = set()
        for index, (key, name) in enumerate(zip(layout, names, strict=True)):
            if key in seen:
                problem = f"The header has the name {name} twice"
                raise sample.file.error(problem, column=str(index + 1))
            seen.add(key)
            spellings.setdefault(key, name)
            texts.setdefault(key, []).extend(column_values(sample.rows, index, sample.options))
        layouts.append(layout)

    fields, notes = {}, [*_file_notes(samples[0])]
    for key, values in texts.items():
        kind = _kind(values, samples[0])
        name = spellings[key] or f"{_LEGACY_NAMES.get(kind, kind.lower())}_field_{key}"
        fields[key] = Field(name, kind)
        if kind is Kind.STRING and key not in known and (odd := _odd_value(values)):
            notes.append(
                f"Column {name} is STRING because of {odd[:60]!r}. Numbers are detected in the "
                "form 1234.5, and dates in the form 2025-03-05"
            )
    names_by_file = [[fields[key].name for key in layout] for layout in layouts]
    return Columns([*fields.values()], names_by_file, tuple(notes))


def _kind(values: list[str], sample: CsvSample) -> Kind:
    """Spreadsheets that separate values with semicolons write twelve hundred as 1.200."""
    kind = detect_kind(values)
    if kind is Kind.FLOAT64 and sample.options.field_delimiter == ";":
        is_ambiguous = all(_THOUSANDS_POINTS.fullmatch(value) for value in values if value)
        return Kind.STRING if is_ambiguous else kind
    return kind


def _odd_value(values: list[str]) -> str | None:
    """What kept a column that is mostly figures from being a number or a date."""
    filled = [value for value in values if value.strip()]
    head = filled[:_NOTED_VALUES]
    if sum(1 for value in head if _FIGURES.fullmatch(value)) <= len(head) / 2:
        return None
    words = (value for value in filled if not _FIGURES.fullmatch(value))
    unread = (value for value in head if detect_kind([value]) is Kind.STRING)
    return next(words, None) or next(unread, None) or max(head, key=len)


def _file_notes(sample: CsvSample) -> Iterator[str]:
    if sample.header is None and sample.rows and sample.options.skip_leading_rows is None:
        yield f"{sample.file.name} seems to have no header. If it has, set skipLeadingRows to 1"
    if sample.header and not all(sample.header):
        yield (
            f"The header of {sample.file.name} leaves columns unnamed. If the names are in a later "
            "row, set skipLeadingRows to its number"
        )
    if sample.empty_line:
        yield f"Line {sample.empty_line} of {sample.file.name} has no values, and is a row of NULLs"
