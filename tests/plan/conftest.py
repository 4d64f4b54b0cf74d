import pytest

from keyaki.core.tables import Field
from keyaki.core.types import Kind
from tests.plan import awkward
from tests.support.local import LocalWarehouse

_KINDS = {"int": Kind.INT64, "text": Kind.STRING, "number": Kind.NUMERIC}


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    """Has the awkward tables. A module may add its own."""
    warehouse = LocalWarehouse(tmp_path_factory.mktemp("warehouse"))
    fields = [Field(name, _KINDS[kind]) for name, kind in awkward.SCHEMA.items()]
    for name, shards in awkward.tables(seed=1).items():
        warehouse.add(name, fields, shards)
    return warehouse
