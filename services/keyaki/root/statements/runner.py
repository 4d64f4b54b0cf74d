"""The entry to this package."""

from collections.abc import Hashable, Sequence

from cachetools import LRUCache

from keyaki.core.errors import QueryError
from keyaki.core.gateway.client import GatewayClient
from keyaki.core.store import ObjectStore
from keyaki.core.tables import Field, TableName
from keyaki.root.access import Principal
from keyaki.root.catalog import JobHistory
from keyaki.root.engine import Engine
from keyaki.root.engine.progress import Progress
from keyaki.root.statements.copies import copy
from keyaki.root.statements.queries import storable_fields
from keyaki.root.statements.requests import CopyRequest, Outcome, QueryRequest
from keyaki.root.statements.scripts import Script
from keyaki.root.statements.session import Bound, Session
from keyaki.root.statements.variables import define_system_variables
from keyaki.root.statements.warehouse import Warehouse
from keyaki.sql import parse
from keyaki.sql.expressions import Literal
from keyaki.sql.relations import Query
from keyaki.sql.statements import Node

_CACHED_PLANS = 128
_LONGEST_CACHED_TEXT = 32_768

_Parsed = tuple[Sequence[Node], Bound]  # A job's statements, and the first of them bound.


class Runner:
    def __init__(
        self, store: ObjectStore, gateway: GatewayClient, engine: Engine, history: JobHistory
    ) -> None:
        self._warehouse = Warehouse(store, gateway, engine, history)
        self._plans: LRUCache[Hashable, _Parsed] = LRUCache(_CACHED_PLANS)

    async def run(self, request: QueryRequest, progress: Progress) -> Outcome:
        session = Session(self._warehouse, request, progress)
        return await session.supervise(self._run(session))

    async def copy(self, request: CopyRequest, progress: Progress) -> Outcome:
        session = self._session(request.principal, request.destination.table.project, progress)
        return await session.supervise(copy(session, request))

    async def view_fields(
        self, name: TableName, sql: str, principal: Principal
    ) -> tuple[Field, ...]:
        catalog = self._session(principal, name.project, Progress("")).catalog()
        return storable_fields(await self._warehouse.in_thread(catalog.view_query, name, sql))

    def _session(self, principal: Principal, project: str, progress: Progress) -> Session:
        """One for work that has no text, and gives no rows."""
        request = QueryRequest(sql="", principal=principal, project=project, result_prefix="")
        return Session(self._warehouse, request, progress)

    async def _run(self, session: Session) -> Outcome:
        define_system_variables(session)
        return await Script(session).run(*await self._planned(session))

    async def _planned(self, session: Session) -> _Parsed:
        """A query that is asked again keeps its plan, for as long as what it reads is unchanged."""
        request = session.request
        key = _plan_key(request)
        if (known := self._plans.get(key)) is not None:
            reads = known[1].catalog.reads()
            if reads and await reads.are_current(session.gateway, request.principal):
                return known
        nodes, first = parsed = await self._warehouse.in_thread(_parse_and_bind, session)
        repeats = isinstance(first.statement, Query) and first.statement.deterministic
        if key and len(nodes) == 1 and repeats and first.catalog.reads():
            self._plans[key] = parsed
        return parsed


def _parse_and_bind(session: Session) -> _Parsed:
    """Both at once, so that a lone query leaves the event loop only once."""
    nodes = parse(session.request.sql)
    if not nodes:
        raise QueryError("Syntax error: Unexpected end of script")
    return nodes, session.bind(nodes[0], session.request.parameters)


def _plan_key(request: QueryRequest) -> Hashable:
    scalars = [value for value in request.parameters.values() if isinstance(value, Literal)]
    size = len(request.sql) + sum(len(str(scalar.value)) for scalar in scalars)
    if size > _LONGEST_CACHED_TEXT or len(scalars) < len(request.parameters):
        return None
    parameters = tuple(request.parameters.items())
    return request.sql, request.project, request.default_dataset, parameters, request.principal.name
