"""The members of a table resource that describe a materialized view."""

from typing import Any

from keyaki.base.errors import KeyakiError
from keyaki.catalog import REFRESH_FAILED, Refresh
from keyaki.catalog.tables import MaterializedView, TableOrView
from keyaki.root.api.bigquery.schema import LayoutOptions
from keyaki.root.api.options import Document, Options, refusal
from keyaki.root.api.replies import int64, present
from keyaki.warehouse.lookup.information_schema.metadata import timestamp


class MaterializedViewOptions(Options, frozen=True):
    harmless = ("lastRefreshTime",)

    query: str
    enable_refresh: bool | None = None
    refresh_interval_ms: int | None = None
    allow_non_incremental_definition: bool = False


def check_change(current: TableOrView, definition: MaterializedViewOptions) -> None:
    if isinstance(current, MaterializedView) and (
        definition.query != current.sql
        or definition.allow_non_incremental_definition != current.allow_non_incremental_definition
    ):
        raise KeyakiError(
            "The query and allowNonIncrementalDefinition of a materialized view cannot be changed. "
            "Use CREATE OR REPLACE MATERIALIZED VIEW"
        )


def attributes(definition: MaterializedViewOptions, layout: LayoutOptions) -> dict[str, Any]:
    if layout.needs_partition_filter:
        raise refusal("timePartitioning.requirePartitionFilter of a materialized view")
    if layout.time_partitioning and layout.time_partitioning.expiration_ms:
        raise refusal("timePartitioning.expirationMs of a materialized view")
    return {
        "enable_refresh": definition.enable_refresh,
        "refresh_interval_ms": definition.refresh_interval_ms,
        "allow_non_incremental_definition": definition.allow_non_incremental_definition,
        "partitioning": layout.partitioning,
        "clustering": layout.clustering.fields,
    }


def document(view: MaterializedView, refresh: Refresh | None) -> Document:
    definition = present(
        query=view.sql,
        enableRefresh=view.refreshes,
        refreshIntervalMs=int64(view.interval_ms),
        allowNonIncrementalDefinition=view.allow_non_incremental_definition or None,
        lastRefreshTime=int64(refresh.time_ms if refresh else None),
    )
    return present(
        materializedView=definition,
        materializedViewStatus=refresh and _status(refresh),
        keyaki={"hasStoredGroups": bool(refresh and refresh.has_contents)},
    )


def _status(refresh: Refresh) -> Document:
    watermark = timestamp(refresh.watermark_ms)
    return present(
        refreshWatermark=watermark and watermark.isoformat().replace("+00:00", "Z"),
        lastRefreshStatus=refresh.failure
        and {"reason": refresh.failure, "message": REFRESH_FAILED},
    )
