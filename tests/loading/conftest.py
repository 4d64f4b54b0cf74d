import pytest

from tests.loading.loads import running_loads


@pytest.fixture
async def loads(tmp_path):
    async with running_loads(tmp_path) as running:
        yield running
