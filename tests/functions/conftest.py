import pytest

from tests.support.local import LocalWarehouse


@pytest.fixture(scope="package")
def warehouse(tmp_path_factory):
    return LocalWarehouse(tmp_path_factory.mktemp("functions"))
