"""Two weeks of a shop's web analytics, shaped like a GA4 export, with an A/B test running.

Users in the `one_click` variant buy more often than those in `control`. The same seed gives the
same tables. Everything is built a column at a time, so millions of rows take seconds.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_Column = NDArray[Any]

_START = np.datetime64("2026-03-02", "us")
_SPAN = np.timedelta64(14, "D").astype("timedelta64[us]").astype(np.int64)
_HALF_HOUR = 30 * 60 * 1_000_000
_EVENTS_PER_USER = 20

_VARIANTS = {"control": 0.5, "one_click": 0.5}
_PURCHASE_RATES = np.array([0.0060, 0.0072])  # For each event, by variant.
_BROWSING = {"page_view": 0.66, "scroll": 0.17, "search": 0.10, "add_to_cart": 0.07}
_COUNTRIES = {"US": 0.31, "JP": 0.22, "DE": 0.14, "BR": 0.12, "IN": 0.11, "GB": 0.07, "NZ": 0.03}
_DEVICES = {"mobile": 0.58, "desktop": 0.35, "tablet": 0.07}
_TYPICAL_LOAD_MS = np.array([1400, 650, 1000])  # By device.
_BROWSERS = {"Chrome": 0.6, "Safari": 0.27, "Firefox": 0.08, "Edge": 0.05}
_CAMPAIGNS = {"spring_sale": 0.5, "newsletter": 0.3, "partner": 0.2}
_PRODUCTS = {"bowl": 38.0, "tray": 54.0, "stool": 129.0, "chopsticks": 9.5, "tansu": 640.0}
_PAGES = {"/": 0.3, "/search": 0.12, "/cart": 0.08} | {f"/shop/{name}": 0.1 for name in _PRODUCTS}


def generate(rows: int, seed: int = 0) -> dict[str, pa.Table]:
    """The tables `events` (of `rows` rows), `users`, and `timings` (a row for each page view)."""
    random = np.random.default_rng(seed)
    user_count = max(1, rows // _EVENTS_PER_USER)
    variant = _draw(random, _VARIANTS, user_count)
    users = pa.table(
        {
            "user_id": np.arange(user_count),
            "variant": _names(_VARIANTS, variant),
            "country": _names(_COUNTRIES, _draw(random, _COUNTRIES, user_count)),
        }
    )

    user = random.integers(0, user_count, rows)
    micros = np.sort(random.integers(0, _SPAN, rows))
    device = _draw(random, _DEVICES, user_count)[user]
    browser = _draw(random, _BROWSERS, user_count)[user]
    bought = random.random(rows) < _PURCHASE_RATES[variant[user]]
    kind = np.where(bought, len(_BROWSING), _draw(random, _BROWSING, rows))
    items, value = _items(random, bought)
    events = pa.table(
        {
            "event_id": _hex_ids(random, rows),
            "event_time": pa.array(_START + micros, pa.timestamp("us", "UTC")),
            "event_name": _names([*_BROWSING, "purchase"], kind),
            "user_id": user,
            "device": _struct(
                category=_names(_DEVICES, device), browser=_names(_BROWSERS, browser)
            ),
            "params": _params(random, user * 1000 + micros // _HALF_HOUR, bought, value),
            "items": items,
        }
    )

    # Timings arrive in an order of their own, so they share no layout with the events.
    views = random.permutation(np.flatnonzero(kind == 0))
    load_ms = _TYPICAL_LOAD_MS[device[views]] * random.lognormal(0, 0.5, len(views))
    timings = pa.table(
        {"event_id": events["event_id"].take(views), "load_ms": load_ms.astype(np.int64)}
    )
    return {"events": events, "users": users, "timings": timings}


def _params(random: np.random.Generator, session: _Column, bought: _Column, value: _Column) -> Any:
    """ARRAY<STRUCT<key, value STRUCT<string_value, int_value, double_value>>>."""
    rows = len(session)
    everywhere = np.ones(rows, bool)
    # For each key: the events that have it, the member that holds it, and every event's value.
    keys = {
        "page_location": (everywhere, "string_value", _names(_PAGES, _draw(random, _PAGES, rows))),
        "session_id": (everywhere, "int_value", pa.array(session)),
        "engagement_time_msec": (
            random.random(rows) < 0.8,
            "int_value",
            pa.array(random.exponential(9000, rows).astype(np.int64)),
        ),
        "campaign": (
            random.random(rows) < 0.3,
            "string_value",
            _names(_CAMPAIGNS, _draw(random, _CAMPAIGNS, rows)),
        ),
        "value": (bought, "double_value", pa.array(value)),
    }
    present = np.column_stack([has for has, _, _ in keys.values()])
    event, key = np.nonzero(present)

    def member(name: str) -> Any:
        held = {i: values for i, (_, holder, values) in enumerate(keys.values()) if holder == name}
        start = np.full(len(keys), -1)
        start[list(held)] = np.arange(len(held)) * rows
        places = pa.array(start[key] + event, mask=start[key] < 0)
        return pa.concat_arrays(list(held.values())).take(places)

    values = _struct(
        **{name: member(name) for name in ("string_value", "int_value", "double_value")}
    )
    return _lists(present.sum(axis=1), _struct(key=_names(keys, key), value=values))


def _items(random: np.random.Generator, bought: _Column) -> tuple[Any, _Column]:
    """Each event's basket, empty unless it is a purchase, and the basket's value."""
    sizes = bought * random.integers(1, 4, len(bought))
    product = random.integers(0, len(_PRODUCTS), sizes.sum())
    quantity = random.geometric(0.7, len(product))
    price = np.array(list(_PRODUCTS.values()))[product]
    event = np.repeat(np.arange(len(bought)), sizes)
    lines = _struct(
        product=_names(_PRODUCTS, product), quantity=pa.array(quantity), price=pa.array(price)
    )
    return _lists(sizes, lines), np.bincount(event, quantity * price, len(bought)).astype(float)


def _hex_ids(random: np.random.Generator, rows: int) -> Any:
    digits = pa.py_buffer(random.bytes(16 * rows).hex().encode())
    return pc.cast(pa.Array.from_buffers(pa.binary(32), rows, [None, digits]), pa.string())


def _draw(random: np.random.Generator, shares: Mapping[str, float], count: int) -> _Column:
    return random.choice(len(shares), count, p=list(shares.values()))


def _names(names: Mapping[str, object] | Sequence[str], indexes: _Column) -> Any:
    return pa.array(list(names)).take(indexes)


def _struct(**members: Any) -> Any:
    return pa.StructArray.from_arrays(list(members.values()), list(members))


def _lists(sizes: _Column, elements: Any) -> Any:
    return pa.ListArray.from_arrays(np.concatenate([[0], np.cumsum(sizes)]), elements)
