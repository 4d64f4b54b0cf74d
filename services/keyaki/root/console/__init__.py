"""The web console: static files that run in the browser as a client of the public API.

They hold no data, so they are served without a token; the page asks for one.
"""

from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web

_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def console_routes() -> list[web.RouteDef]:
    """One route for each file, so that no other path is open to callers without a token."""
    files = [file for file in _STATIC.rglob("*") if file.is_file()]
    return [
        web.get("/", _redirect),
        web.get("/console", _redirect),
        web.get("/console/", _serve(_STATIC / "index.html")),
        *(web.get(f"/console/{f.relative_to(_STATIC).as_posix()}", _serve(f)) for f in files),
    ]


async def _redirect(_: web.Request) -> web.StreamResponse:
    raise web.HTTPFound("console/")


def _serve(file: Path) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
    async def handle(_: web.Request) -> web.StreamResponse:
        return web.FileResponse(file, headers=_HEADERS)

    return handle
