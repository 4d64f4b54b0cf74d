"""What a root knows of materialized views, and the records of what each has stored."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import msgspec

import keyaki
from keyaki.base.errors import UNREADABLE_SHARD, KeyakiError
from keyaki.base.store import ObjectStore, now_ms
from keyaki.catalog import Refresh, TableSummary
from keyaki.catalog.tables import MaterializedView, TableName, groups_key, refresh_key
from keyaki.catalog.view_contents import StoredPart, ViewContents
from keyaki.shards.names import view_objects


@cache
def build() -> str:
    """Stands for the code that computes rows. A key shows a function's name, not its results."""
    digest = sha256(f"{version('duckdb')} {version('pyarrow')}".encode())
    for path in sorted(Path(keyaki.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


@dataclass
class KnownView:
    view: MaterializedView
    refresh: Refresh | None
    contents: ViewContents | None = None  # Of that refresh or a later one, once they are read.
    is_lost: bool = False  # They, or a shard that they name, turned out to be missing or damaged.
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # For one refresh at a time.

    @property
    def is_current(self) -> bool:
        """Whether this root can use whatever the last refresh stored."""
        return self.refresh is not None and self.refresh.build == build() and not self.is_lost

    def note(self, refresh: Refresh | None) -> None:
        """A listing may be older than a refresh that this root has made since."""
        known = self.refresh
        if refresh and (known is None or refresh.tried_ms > known.tried_ms):
            if known is None or refresh.time_ms != known.time_ms:
                self.contents, self.is_lost = None, False
            self.refresh = refresh


class ViewStore:
    def __init__(self, store: ObjectStore) -> None:
        self.views: dict[str, KnownView] = {}  # By id.
        self.listed = asyncio.Event()  # The first listing has been tried, so queries can go on.
        self.changed = asyncio.Event()  # This root has created or altered one, or lost its rows.
        self._store = store
        self._loading = asyncio.Lock()

    async def list(self, summaries: Iterable[TableSummary]) -> None:
        await asyncio.to_thread(build)  # Its first call reads files.
        self.views = {summary.table.id: self.known(summary) for summary in summaries}

    def known(self, summary: TableSummary) -> KnownView:
        view = summary.table
        assert isinstance(view, MaterializedView)
        known = self.views.setdefault(view.id, KnownView(view, None))
        known.view = view
        known.note(summary.refresh)
        return known

    def forget(self, name: TableName) -> None:
        self.views = {id_: known for id_, known in self.views.items() if known.view.name != name}

    def over(self, tables: set[TableName]) -> Iterable[KnownView]:
        """Those that have stored rows of some of these tables."""
        for known in self.views.values():
            last = known.refresh
            if last and last.has_contents and known.is_current and tables & {*last.tables}:
                yield known

    async def await_refreshes(self) -> None:
        for known in [*self.views.values()]:
            async with known.turn:
                pass

    def lose_all_over(self, tables: set[TableName]) -> None:
        for known in self.over(tables):
            self._lose(known)

    async def parts(self, known: KnownView) -> dict[int, StoredPart]:
        """For a query, which may as well have those of an earlier refresh."""
        if (contents := known.contents) is None:
            async with self._loading:  # Queries that come together read the object once.
                contents = known.contents = known.contents or await self.read(known.view)
        if contents.build == build() and contents.parts:
            return contents.parts
        self._lose(known)
        return {}

    def note_failure(
        self, known: KnownView, contents: ViewContents | None, error: KeyakiError
    ) -> None:
        """A view is built anew if one of its shards may be unreadable."""
        signs = [UNREADABLE_SHARD, *(shard.key for shard in contents.shards)] if contents else []
        if any(sign in error.message for sign in signs):
            self._lose(known)

    async def read(self, view: MaterializedView) -> ViewContents:
        return await asyncio.to_thread(
            lambda: ViewContents.decoded(self._store.find(groups_key(view.id)))
        )

    async def save(
        self, known: KnownView, refresh: Refresh, parts: dict[int, StoredPart] | None
    ) -> None:
        """With None, the stored parts stay as they are."""
        contents = None
        if parts is not None:
            earlier = await self.read(known.view)  # Another root may have been quicker.
            contents = await asyncio.to_thread(self._replace, known.view, earlier, parts)
        record = msgspec.json.encode(refresh)
        await asyncio.to_thread(self._store.put, refresh_key(known.view.id), record)
        for each in (known, self.views.setdefault(known.view.id, known)):  # A listing may differ.
            each.note(refresh)
            if contents is not None:
                each.contents, each.is_lost = contents, False

    async def delete(self, view: MaterializedView) -> None:
        self.views.pop(view.id, None)
        await asyncio.to_thread(lambda: self._store.delete(view_objects(self._store, view.id)))

    def _lose(self, known: KnownView) -> None:
        known.is_lost = True
        self.changed.set()

    def _replace(
        self, view: MaterializedView, earlier: ViewContents, parts: dict[int, StoredPart]
    ) -> ViewContents:
        now = now_ms()
        live, needed = ViewContents(parts=parts).needed(now), earlier.needed(now)
        retired = {key: earlier.retired.get(key, now) for key in needed - live}
        contents = ViewContents(build(), parts, retired)
        self._store.put(groups_key(view.id), contents.encoded())
        self._store.delete(earlier.retired.keys() - needed - live)
        return contents
