"""The configuration page names exactly the settings and metrics that the code declares."""

import ast
import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PAGE = (CHECKOUT / "docs" / "configuration.md").read_text()
SOURCE = "\n".join(
    file.read_text()
    for folder in ("services", "storage-gateway", "operator")
    for file in (CHECKOUT / folder).rglob("*.py")
)


def declared_settings():
    kinds = set(re.findall(r"\bfrom_environment\((\w+)", SOURCE))
    classes = [node for node in ast.parse(SOURCE).body if isinstance(node, ast.ClassDef)]
    kinds |= {ast.unparse(base) for node in classes if node.name in kinds for base in node.bases}
    fields = [item for node in classes if node.name in kinds for item in node.body]
    return {f"KEYAKI_{f.target.id.upper()}" for f in fields if isinstance(f, ast.AnnAssign)}


def test_every_setting_has_a_row():
    read_by_name = set(re.findall(r"""["'](KEYAKI_[A-Z_]+)["']""", SOURCE))
    rows = set(re.findall(r"^\| `(KEYAKI_\w+)`", PAGE, re.MULTILINE))
    assert rows == declared_settings() | read_by_name


def test_every_metric_has_a_row():
    metrics = re.findall(r'\b(Counter|Gauge|Histogram|Summary)\(\s*"(keyaki_\w+)"', SOURCE)
    exported = {name + "_total" * (kind == "Counter") for kind, name in metrics}
    assert set(re.findall(r"`(keyaki_\w+)`", PAGE)) == exported
