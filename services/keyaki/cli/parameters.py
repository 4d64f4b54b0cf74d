"""Query parameters on the command line: `--param NAME[:TYPE]=VALUE`."""

import json
import re
from contextlib import suppress

import click

from keyaki.cli.client import Json

_FORM = re.compile(
    r"(?P<name>\w*)(?::(?P<type>\w+)(?:<(?P<element>\w+)>)?)?(?:=(?P<value>.*))?", re.S
)


def parse_parameter(text: str) -> Json:
    """BigQuery's QueryParameter. The cluster checks the value against the type."""
    form = _FORM.fullmatch(text)
    if form is None or (form["type"] is None and form["value"] is None):
        raise ValueError(f"{text!r} is not like country=JP, days:INT64=7 or ids:ARRAY<INT64>=[1,2]")
    parameter: Json = {
        "parameterType": {"type": (form["type"] or "STRING").upper()},
        "parameterValue": {"value": form["value"]},
    }
    if form["element"]:
        parameter["parameterType"]["arrayType"] = {"type": form["element"].upper()}
        parameter["parameterValue"] = {"arrayValues": _elements(form["value"] or "")}
    return parameter | ({"name": form["name"]} if form["name"] else {})


def _elements(text: str) -> list[Json]:
    with suppress(ValueError):
        if isinstance(elements := json.loads(text, parse_float=str), list):
            return [{"value": element} for element in elements]
    raise ValueError(f'{text!r} is not a JSON array such as [1, 2] or ["a", "b"]')


def parameter_options(parameters: tuple[Json, ...]) -> Json:
    named = {"name" in parameter for parameter in parameters}
    if len(named) > 1:
        raise click.UsageError("Parameters must be all named or all positional.")
    if not parameters:
        return {}
    return {"parameterMode": "NAMED" if any(named) else "POSITIONAL", "queryParameters": parameters}
