"""A user's mistake gives a message that names it and the documented exit code."""

import stat
import subprocess
import sys
from pathlib import Path

import pytest

from keyaki.cli.token import find_token, issue_token, token_file
from keyaki.cli.up_supervisor import free_ports


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["load", "orders", "a.csv"], 2, "DATASET.TABLE"),
        (["load", "d.t", "missing.csv"], 2, "'missing.csv' does not exist"),
        (["load", "d.t", "a.xlsx"], 2, "--format"),
        (["load", "d.t", "a.csv", "b.parquet"], 2, "one format"),
        (["load", "d.t", "a.csv", "s3://bucket/b.csv"], 2, "not both"),
        (["load", "d.t", "a.csv", "--schema", "missing.json"], 2, "--schema"),
        (["query", "-p", "country", "SELECT 1"], 2, "country=JP"),
        (["query", "-p", "l:ARRAY<INT64>=1,2", "SELECT 1"], 2, "JSON array"),
        (["query", "-p", "a=1", "-p", "=2", "SELECT 1"], 2, "all named or all positional"),
        (["query", "-p", "n:INT64=seven", "SELECT @n"], 1, "seven"),
        (["query", "-o", "out.xlsx", "SELECT 1"], 2, "--format"),
        (["query", "-o", "missing/out.csv", "SELECT 1"], 2, "no folder missing"),
        (["query", "--max-bytes", "lots", "SELECT 1"], 2, "not a size"),
        (["query", "SELECT * FROM nowhere.t"], 1, "nowhere"),
        (["ls", "nowhere"], 1, "Not found"),
        (["show", "nowhere.t"], 1, "Not found"),
        (["cancel", "nothing"], 1, "Not found"),
        (["shell"], 2, "needs a terminal"),
    ],
)
def test_wrong_arguments(keyaki, arguments, code, message):
    Path("a.csv").write_text("n\n1\n")
    assert message in keyaki(*arguments, code=code).stderr


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"KEYAKI_TOKEN": "not-the-token"}, "refused the token"),
        ({"KEYAKI_TOKEN": None}, "needs a token"),
        ({"KEYAKI_TOKEN": "not-the\ntoken"}, "KEYAKI_TOKEN holds characters"),
        ({"KEYAKI_URL": "localhost:9050"}, "must start with http"),
        ({"KEYAKI_URL": f"http://127.0.0.1:{next(free_ports())}"}, "Nothing answers"),
    ],
)
def test_wrong_environment(keyaki, environment, message):
    error = keyaki("status", code=3, **environment).stderr
    assert message in error
    assert "not-the" not in error


def test_a_generated_token_is_private_and_found_only_for_its_own_port(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KEYAKI_TOKEN", raising=False)
    token = issue_token(9050)
    assert stat.S_IMODE(token_file(9050).stat().st_mode) == 0o600
    assert issue_token(9050) == find_token("http://localhost:9050") == token
    assert find_token("http://127.0.0.1:9051") is None
    assert find_token("http://example.invalid:9050") is None


def test_a_query_starts_without_the_heavy_libraries():
    script = "import sys, keyaki.cli.query, keyaki.cli.load, keyaki.cli.shell; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "keyaki.cli.client" in imported
    assert not {"pyarrow", "duckdb", "sqlglot", "aiohttp", "boto3", "numpy"} & set(imported)
