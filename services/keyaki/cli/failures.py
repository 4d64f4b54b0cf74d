"""How a command fails: with a message and an exit code, never a traceback."""

import re

import click

from keyaki.cli.escaping import printable, printable_lines

_POSITION = re.compile(r"\bat \[(\d+):(\d+)\]$")
_CONTEXT = 70  # Characters shown on each side of an error's position.


class Refused(click.ClickException):
    """The cluster understood the request and answered with an error."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(printable_lines(message))
        self.reason = reason

    def pointing_into(self, sql: str) -> "Refused":
        """The same error, followed by the line of SQL that it names and a caret."""
        position = _POSITION.search(self.message)
        lines = sql.split("\n")
        if position is None or not sql.strip() or int(position[1]) > len(lines):
            return self
        line, column = lines[int(position[1]) - 1].rstrip().replace("\t", " "), int(position[2]) - 1
        start = max(0, column - _CONTEXT)
        caret = " " * len(printable(line[start:column]).ljust(column - start)) + "^"
        excerpt = line[start : column + _CONTEXT]
        return Refused(f"{self.message}\n\n  {excerpt}\n  {caret}", self.reason)


class NotConnected(click.ClickException):
    exit_code = 3


class ConnectionLost(NotConnected):
    """The cluster had answered, or had been sent a request, so what it did is not known."""


class Interrupted(click.ClickException):
    exit_code = 130
