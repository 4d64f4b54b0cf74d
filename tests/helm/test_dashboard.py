import importlib
import re

from prometheus_client import REGISTRY

from tests.cluster.release import CHART

SERVICES = ("keyaki.root", "keyaki.leaf", "keyaki_storage", "keyaki_operator")
SUFFIXES = {"counter": "_total", "histogram": "_bucket"}


def test_every_metric_on_the_dashboard_is_one_that_a_service_exports():
    for package in SERVICES:
        importlib.import_module(f"{package}.service")
    exported = {family.name + SUFFIXES.get(family.type, "") for family in REGISTRY.collect()}
    shown = set(re.findall(r"keyaki_\w+", (CHART / "files" / "dashboard.yaml").read_text()))
    assert shown
    assert shown - exported == set()
