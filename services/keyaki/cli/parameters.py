"""Query parameters on the command line: `--param NAME[:TYPE]=VALUE`."""

import json
import re
from typing import Any

import click

from keyaki.cli.client import Json

_FORM = re.compile(
    r"(?P<name>\w*)(?::(?P<type>\w+)(?:<(?P<element>\w+)>)?)?(?:=(?P<value>.*))?", re.S
)


class Parameter(click.ParamType):
    """Gives BigQuery's QueryParameter. The cluster checks the value against the type."""

    name = "name[:type]=value"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Json:
        form = _FORM.fullmatch(value)
        if form is None or (form["type"] is None and form["value"] is None):
            self.fail(f"{value!r} is not like country=JP, days:INT64=7 or 'ids:ARRAY<INT64>=[1,2]'")
        parameter: Json = {
            "parameterType": {"type": (form["type"] or "STRING").upper()},
            "parameterValue": {"value": form["value"]},
        }
        if form["element"]:
            parameter["parameterType"]["arrayType"] = {"type": form["element"].upper()}
            parameter["parameterValue"] = {"arrayValues": self._elements(form["value"] or "")}
        return parameter | ({"name": form["name"]} if form["name"] else {})

    def _elements(self, text: str) -> list[Json]:
        try:
            elements = json.loads(text, parse_float=str)
        except ValueError:
            elements = None
        if not isinstance(elements, list):
            self.fail(f'{text!r} is not a JSON array such as [1, 2] or ["a", "b"]')
        return [{"value": element} for element in elements]


def parameter_options(parameters: tuple[Json, ...]) -> Json:
    named = {"name" in parameter for parameter in parameters}
    if len(named) > 1:
        raise click.UsageError("Parameters must be all named or all positional.")
    if not parameters:
        return {}
    return {"parameterMode": "NAMED" if any(named) else "POSITIONAL", "queryParameters": parameters}
