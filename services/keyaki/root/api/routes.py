"""Which endpoint serves which path."""

from aiohttp import web

from keyaki.root.api import cluster, openapi, query
from keyaki.root.api.bigquery import methods
from keyaki.root.api.context import Root
from keyaki.root.api.guard import handler_of


def public_routes(root: Root) -> list[web.RouteDef]:
    routes = [
        ("POST", "/query", query.query),
        ("GET", "/jobs/{jobId}/result", query.job_result),
        ("GET", "/cluster", cluster.status),
        ("GET", "/openapi.json", openapi.describe),
        *methods.routes(),
    ]
    return [web.route(verb, path, handler_of(root, endpoint)) for verb, path, endpoint in routes]
