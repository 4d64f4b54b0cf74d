"""Spells out control characters, so that a stored value cannot drive the user's terminal."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.rstrip("\r")) for line in text.expandtabs(4).split("\n"))
