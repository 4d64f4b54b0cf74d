"""The demo, from a wheel that is installed away from the checkout."""

import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.cluster import clean_environment

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_console(wheel):
    services = CHECKOUT / "services"
    files = (services / "keyaki/root/console/static").rglob("*.*")
    wanted = {file.relative_to(services).as_posix() for file in files}
    assert "keyaki/root/console/static/index.html" in wanted
    assert wanted <= set(zipfile.ZipFile(wheel).namelist())


def test_the_installed_demo_shows_each_kind_of_exchange(wheel, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    uv = Path(sysconfig.get_path("scripts"), "uv")
    install = [uv, "pip", "install", "--offline", "--no-deps", f"--python={home}", wheel]
    subprocess.run(install, check=True, capture_output=True)
    # The dependencies are borrowed. A folder named so has its own .pth files ignored, and with
    # them the checkout.
    packages = next(home.glob("lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    scratch = tmp_path / "scratch"
    scratch.mkdir()

    demo = subprocess.run(
        [home / "bin/keyaki", "demo", "--exit"],
        cwd=scratch,
        env=clean_environment() | {"TMPDIR": str(scratch), "XDG_CONFIG_HOME": str(scratch)},
        capture_output=True,
        text=True,
    )

    assert demo.returncode == 0, demo.stderr
    _, grouped, broadcast, shuffled = re.split(r"^\d\. A .*$", demo.stdout, flags=re.MULTILINE)
    assert exchanges(grouped) == {"gather"}
    assert exchanges(broadcast) == {"broadcast", "gather"}
    assert exchanges(shuffled) == {"shuffle", "gather"}
    purchases = dict(re.findall(r"^(control|one_click) +(\d+)", broadcast, re.MULTILINE))
    assert int(purchases["one_click"]) > int(purchases["control"]) > 0
    assert list(scratch.iterdir()) == []


def exchanges(text):
    return set(re.findall(r"^ +\d+ .* (gather|broadcast|shuffle) ", text, re.MULTILINE))
