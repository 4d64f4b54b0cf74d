"""What the start of a CSV file shows: its delimiter, its header and its first rows."""

import io
import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from keyaki.core.catalog.checks import MAX_COLUMNS
from keyaki.core.loads import SourceFile, SourceOptions
from keyaki.core.rows.csv import CsvReader, Record, split_csv
from keyaki.core.rows.lines import Lines
from keyaki.core.store import ObjectStore
from keyaki.core.types import Kind
from keyaki.root.loading.text_kinds import detect_kind

_DELIMITERS = ",\t;|"
_DELIMITER_ROWS = 100
_MAX_SKIPPED_ROWS = 10_000
_HEAD_CHARACTERS = 2**16


@dataclass(frozen=True)
class CsvSample:
    file: SourceFile
    options: SourceOptions  # With the delimiter and the rows to skip that were detected.
    header: list[str] | None
    rows: list[list[str]]
    empty_line: int | None  # Of the first row that has delimiters but no values.


def sample_csv(
    store: ObjectStore, file: SourceFile, options: SourceOptions, characters: int, known: set[str]
) -> CsvSample:
    """`known` has the table's column names, in lower case: a row of them is a header."""
    if (options.skip_leading_rows or 0) > _MAX_SKIPPED_ROWS:
        raise file.error(f"With autodetect, skipLeadingRows may be at most {_MAX_SKIPPED_ROWS}")
    if options.field_delimiter is None:
        with closing(Lines(store, file, options, 0, file.size)) as lines:
            options = replace(
                options, field_delimiter=_delimiter(lines.read(_HEAD_CHARACTERS), options)
            )
    with closing(Lines(store, file, options, 0, file.size)) as lines:
        reader = CsvReader(lines, options)
        reader.skip(max((options.skip_leading_rows or 0) - 1, 0))
        first_line = lines.count + 1
        records = [*reader.records(lines.read(characters), first_line)]
    empty_line = next((r.line for r in records if len(r.values) > 1 and not any(r.values)), None)
    records = [record for record in records if record.problem or "".join(record.values).strip()]
    rows = [record.values for record in records if not record.problem]
    if rows and len(rows[0]) > MAX_COLUMNS:
        raise file.error(f"A table may have at most {MAX_COLUMNS} columns", f"line {first_line}")
    if not rows or options.skip_leading_rows == 0:
        return CsvSample(file, options, None, rows, empty_line)
    _refuse_title(file, records[0], rows)
    if options.skip_leading_rows is None and not _is_header(rows, known, options):
        return CsvSample(file, options, None, rows, empty_line)
    skip = (options.skip_leading_rows or 1) + records[0].line - first_line  # Past blank lines too.
    header, rows = [name.strip() for name in rows[0]], rows[1:]
    while not header[-1] and not any(any(row[len(header) - 1 :]) for row in rows):
        header.pop()  # Spreadsheets write a delimiter for every column that was ever touched.
    return CsvSample(file, replace(options, skip_leading_rows=skip), header, rows, empty_line)


def _delimiter(head: str, options: SourceOptions) -> str:
    """The one that gives most rows the same number of values, if it gives them several."""

    def score(delimiter: str) -> tuple[float, int]:
        rows = split_csv(io.StringIO(head, newline=""), delimiter, options.quote)
        start = max((options.skip_leading_rows or 0) - 1, 0)
        widths = Counter(map(len, filter(None, islice(rows, start, start + _DELIMITER_ROWS))))
        [(width, count)] = widths.most_common(1) or [(1, 0)]
        return (count / widths.total(), width) if width > 1 else (0, 0)

    return max(_DELIMITERS.replace(options.quote or " ", ""), key=score)


def _is_header(rows: list[list[str]], known: set[str], options: SourceOptions) -> bool:
    """As in BigQuery: the first row is all strings, and the others are not."""
    if all(column_name(name.strip(), known).lower() in known for name in rows[0]):
        return True
    if any(detect_kind([name]) is not Kind.STRING for name in rows[0]):
        return False
    return any(
        any(column_values(rows[:1], index, options))
        and detect_kind(column_values(rows[1:], index, options)) is not Kind.STRING
        for index in range(len(rows[0]))
    )


def _refuse_title(file: SourceFile, first: Record, rows: list[list[str]]) -> None:
    if first.problem:
        raise file.error(first.problem, f"line {first.line}")
    filled = [sum(1 for value in row if value.strip()) for row in rows[:_DELIMITER_ROWS]]
    is_title = filled[0] == 1 and first.values[0] and detect_kind(first.values) is Kind.STRING
    if is_title and max(filled) > 1:
        raise file.error(
            f"{first.values[0][:60]!r} looks like a title, as the rows below it have more values. "
            "Set skipLeadingRows to the number of the header's row, or to 0 if there is no header; "
            "or set fieldDelimiter",
            f"line {first.line}",
        )


def column_name(heading: str, known: set[str]) -> str:
    return heading if heading.lower() in known else re.sub(r"\W", "_", heading)


def column_values(rows: list[list[str]], index: int, options: SourceOptions) -> list[str]:
    values = (row[index] for row in rows if index < len(row))
    return [value for value in values if value not in options.null_markers]
