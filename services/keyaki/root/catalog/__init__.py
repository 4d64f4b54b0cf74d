"""The binder's view of the warehouse.

One `StatementCatalog` serves one statement. It resolves names in a `Scope`, checks them against the
`Principal`, takes one snapshot of each table, and makes relations of tables, views, wildcards and
INFORMATION_SCHEMA. What it has looked at becomes `Reads`, by which a cache knows that it is stale.
"""

from keyaki.root.catalog.destinations import Destination, WriteDisposition, plan_commit
from keyaki.root.catalog.jobs import JobHistory, JobSummary
from keyaki.root.catalog.names import Scope
from keyaki.root.catalog.reads import Reads
from keyaki.root.catalog.statement_catalog import StatementCatalog

__all__ = [
    "Destination",
    "JobHistory",
    "JobSummary",
    "Reads",
    "Scope",
    "StatementCatalog",
    "WriteDisposition",
    "plan_commit",
]
