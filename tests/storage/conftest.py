import pytest

from tests.storage.gateway import Gateway


@pytest.fixture
def gateway(tmp_path):
    gateway = Gateway(tmp_path / "data")
    gateway.create_dataset()
    return gateway
