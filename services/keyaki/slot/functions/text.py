"""Strings and regular expressions. BYTES arrive here as Latin-1 text."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

from keyaki.core.patterns import compile_pattern
from keyaki.slot.functions.batches import batched

_SOUNDEX = str.maketrans("AEIOUYBFPVCGJKQSXZDTLMNR", "000000111122222222334556", "HW")


@batched
def upper(text: str) -> str:
    return text.upper()


@batched
def lower(text: str) -> str:
    return text.lower()


@batched
def initcap(text: str, delimiters: str) -> str:
    letters = (
        letter.upper() if position == 0 or text[position - 1] in delimiters else letter.lower()
        for position, letter in enumerate(text)
    )
    pairs = zip(letters, text, strict=True)
    return "".join(old if len(new) > 1 or old in delimiters else new for new, old in pairs)


@batched
def normalize(text: str, mode: str, fold: bool) -> str:
    normalized = unicodedata.normalize(mode, text)  # type: ignore[arg-type]
    return normalized.casefold() if fold else normalized


@batched
def soundex(text: str) -> str:
    letters = re.sub("[^A-Za-z]", "", text)
    if not letters:
        return ""
    first = letters[0].upper().translate(_SOUNDEX) or "0"
    codes = [code for code, _ in groupby(first + letters[1:].upper().translate(_SOUNDEX))]
    return (letters[0] + "".join(codes[1:]).replace("0", "") + "000")[:4]


@batched
def instr(text: str, sought: str, position: int, occurrence: int) -> int:
    if position == 0 or occurrence < 1:
        raise ValueError("INSTR needs a position other than 0 and a positive occurrence")
    if abs(position) > len(text) + (not sought):
        return 0
    start = position - 1 if position > 0 else len(text) + position + (not sought)
    found = -1
    for _ in range(occurrence):
        if position > 0:
            found = text.find(sought, start)
        else:
            found = text.rfind(sought, 0, start + len(sought)) if start >= 0 else -1
        if found < 0:
            break
        start = found + (1 if position > 0 else -1)
    return found + 1


@batched
def edit_distance(left: str, right: str, limit: int) -> int:
    if limit < 0:
        raise ValueError("The max_distance of EDIT_DISTANCE cannot be negative")
    above = list(range(len(right) + 1))
    for i, letter in enumerate(left, 1):
        row = [i]
        for j, other in enumerate(right):
            row.append(min(above[j] + (letter != other), above[j + 1] + 1, row[j] + 1))
        above = row
    return min(above[-1], limit)


@batched
def regexp_contains(text: str, pattern: str) -> bool:
    return compile_pattern(pattern).search(text) is not None


def _spans(text: str, pattern: str) -> Iterator[tuple[int, int]]:
    """Of each match, the pattern's one group or else the whole. An unused group starts at -1."""
    compiled = compile_pattern(pattern)
    if compiled.groups > 1:
        raise ValueError(
            "Regular expressions passed into extraction functions must not have more than 1 "
            "capturing group"
        )
    resume = 0
    for found in compiled.finditer(text):
        if resume >= len(text) and resume > 0:
            return
        yield found.span(compiled.groups)
        resume = found.end() + (found.end() == found.start())


def _nth_span(text: str, pattern: str, position: int, occurrence: int) -> tuple[int, int]:
    if position < 1 or occurrence < 1:
        raise ValueError("A regular expression's position and occurrence must be positive")
    spans = islice(_spans(text[position - 1 :], pattern), occurrence - 1, None)
    start, end = next(spans, (-1, -1))
    if start < 0 or position > max(len(text), 1):
        return -1, -1
    return start + position - 1, end + position - 1


@batched
def regexp_extract(text: str, pattern: str, position: int, occurrence: int) -> str | None:
    start, end = _nth_span(text, pattern, position, occurrence)
    return None if start < 0 else text[start:end]


@batched
def regexp_extract_all(text: str, pattern: str) -> list[str]:
    return [text[start:end] for start, end in _spans(text, pattern)]


@batched
def regexp_instr(text: str, pattern: str, position: int, occurrence: int, side: int) -> int:
    if side not in (0, 1):
        raise ValueError("The occurrence_position of REGEXP_INSTR must be 0 or 1")
    span = _nth_span(text, pattern, position, occurrence)
    return span[side] + 1 if pattern else 0


@batched
def regexp_replace(text: str, pattern: str, replacement: str) -> str:
    compiled = compile_pattern(pattern)
    pieces = re.split(r"\\(.?)", replacement, flags=re.DOTALL)
    for escaped in pieces[1::2]:
        if escaped != "\\" and escaped not in map(str, range(compiled.groups + 1)):
            raise ValueError(f"Invalid REGEXP_REPLACE pattern: \\{escaped} names no group")
    parts, end = [], -1
    for found in compiled.finditer(text):
        if found.end() != end:  # RE2 skips an empty match that touches the one before.
            parts += [text[max(end, 0) : found.start()], *_substituted(pieces, found)]
            end = found.end()
    return "".join(parts) + text[max(end, 0) :]


def _substituted(pieces: list[str], found: Any) -> Iterator[str]:
    for position, piece in enumerate(pieces):
        yield (found.group(int(piece)) or "") if position % 2 and piece != "\\" else piece
