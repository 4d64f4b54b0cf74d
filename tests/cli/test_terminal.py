"""The shell and live progress, on a real pseudo-terminal."""

import re
import stat
from contextlib import ExitStack
from pathlib import Path

import pexpect
import pyarrow as pa
import pytest

from keyaki.cli.shell import is_complete
from tests.api.samples import ENDLESS
from tests.support.cluster import KEYAKI


@pytest.fixture
def terminal(cluster, tmp_path):
    environment = cluster.environment | {
        "TERM": "xterm",
        "XDG_CONFIG_HOME": str(tmp_path),
        "PROMPT_TOOLKIT_NO_CPR": "1",
    }
    with ExitStack() as stack:

        def start(*arguments):
            command = [*KEYAKI[1:], *arguments]
            child = pexpect.spawn(KEYAKI[0], command, env=environment, encoding="utf-8", timeout=90)
            return stack.enter_context(child)

        yield start


def test_ctrl_c_cancels_a_query_whose_stages_are_shown(terminal, cluster):
    query = terminal("query", ENDLESS)
    query.expect(re.compile("gather.*running", re.DOTALL))
    query.sendintr()
    query.expect(r"Cancelled job (\w+)\s")
    job = cluster.api("GET", f"jobs/{query.match[1]}")
    assert job["status"]["errorResult"]["reason"] == "stopped"
    query.expect(pexpect.EOF)
    assert query.wait() == 130


def test_a_shell_session(terminal, cluster, dataset, tmp_path):
    cluster.load(f"{dataset}.plantations", pa.table({"hectares": [40, 2]}))
    shell = terminal("shell")

    def type_at_prompt(keys, answer):
        shell.expect(r"(keyaki|test_\w+)>")
        shell.send(keys)
        shell.expect(answer)

    shell.expect("keyaki>")
    shell.send(f"\\use {dataset}\r")
    shell.expect(f"{dataset}>")
    shell.send("SELECT 1000 + SUM(hectares)\rFROM plant\t")
    shell.expect("ations")
    shell.send(";\r")
    shell.expect(r"(?s)1042.*1 row in")
    type_at_prompt("SELECT wrong;\r", r"wrong at \[1:8\]")
    type_at_prompt(" ".join(ENDLESS.split()) + ";\r", "running")
    shell.sendintr()
    shell.expect("Cancelled job")
    type_at_prompt("\x12hectares\r\r", r"(?s)1042.*1 row in")  # Ctrl-R searches the history.
    type_at_prompt("\x04", pexpect.EOF)
    assert shell.wait() == 0
    assert stat.S_IMODE(Path(tmp_path, "keyaki", "history").stat().st_mode) == 0o600


def test_rows_too_wide_for_the_terminal_are_shown_a_column_to_a_line(terminal):
    query = terminal("query", "SELECT REPEAT('a', 40) x, REPEAT('b', 40) y, REPEAT('c', 40) z")
    query.expect(r"(?s)row 1.*x.*a{40}.*\n.*y.*b{40}.*\n.*z.*c{40}")


def test_a_load_shows_a_progress_bar(terminal, dataset, tmp_path):
    (tmp_path / "t.csv").write_text("n\n1\n")
    load = terminal("load", f"{dataset}.t", str(tmp_path / "t.csv"))
    load.expect(r"(?s)Uploading.*4/4 bytes.*Loaded 1 row")


@pytest.mark.parametrize(
    ("text", "complete"),
    [
        ("SELECT 1;", True),
        ("SELECT 1; -- why", True),
        ("\\ls", True),
        ("SELECT 1", False),
        ("SELECT ';", False),
        ("SELECT '''a\n;", False),
        ("SELECT 1 -- ;", False),
    ],
)
def test_enter_runs_only_a_finished_statement(text, complete):
    assert is_complete(text) == complete
