"""The `keyaki` command.

`up` and `serve` start services. Every other command is a client of the root's public API, through
`client.Client`. A command's module is imported only when it runs, to keep start-up quick.
"""

from importlib import import_module
from typing import Any

import click

from keyaki.core.errors import KeyakiError

# Each command is the function of its own name in the module given here.
_COMMANDS = {
    "up": "up",
    "serve": "serve",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            import_module(f"keyaki.cli.{_COMMANDS[cmd_name]}"), cmd_name
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyakiError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="keyaki")
def main() -> None:
    """Keyaki: BigQuery that you run yourself."""
