import pytest
from click.testing import CliRunner

from keyaki.cli import main


@pytest.fixture
def keyaki(cluster, monkeypatch, tmp_path):
    """Runs a command in this process, in an empty folder, against the shared cluster."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0, stdin=None, **environment):
        defaults = {"KEYAKI_URL": cluster.url, "KEYAKI_TOKEN": cluster.token}
        env = defaults | {"XDG_CONFIG_HOME": str(tmp_path)} | environment
        result = CliRunner().invoke(main, arguments, stdin, env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run
