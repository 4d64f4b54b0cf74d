import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from keyaki.cli.client import Client
from keyaki.cli.completion import SqlCompleter


@pytest.fixture(scope="module")
def woods(cluster):
    name = cluster.dataset()
    cluster.query(f"CREATE TABLE {name}.trees (zelkova STRUCT<height INT64, rings INT64>)")
    return name


@pytest.mark.parametrize(
    ("text", "offered"),
    [
        ("sele|", ["SELECT"]),
        ("SELECT farm_f|", ["FARM_FINGERPRINT"]),
        ("SELECT * FROM {woods}.|", ["trees"]),
        ("SELECT zel| FROM trees", ["zelkova"]),
        ("SELECT t.zelkova.| FROM `{woods}.trees` t", ["height", "rings"]),
        ("SELECT zel| FROM missing", []),
        ("\\q|", ["\\quit"]),
    ],
)
def test_what_tab_offers(cluster, woods, text, offered):
    completer = SqlCompleter(Client(cluster.url, cluster.token), lambda: woods, ["\\quit"])
    before, after = text.format(woods=woods).split("|")
    completions = completer.get_completions(Document(before + after, len(before)), CompleteEvent())
    assert [completion.text for completion in completions] == offered
