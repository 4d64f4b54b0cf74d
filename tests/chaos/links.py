"""TCP relays on loopback that can be told to misbehave."""

import asyncio
import random
import threading
from contextlib import suppress

_UNAVAILABLE = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_REQUESTS = (b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")


class Link:
    """Relays each connection to any of `targets` that takes it.

    `fault` strikes the requests that begin with one of `victims`:

    cut      the connection is closed
    silent   nothing is passed on, as when packets are dropped
    corrupt  a byte of the reply's body is changed
    slow     the request is held for a while
    fail     the answer is 503, half the time
    mute     a write is carried out, and half the time its reply is lost
    """

    def __init__(self, host, port, targets, victims=_REQUESTS):
        self.host, self.port, self.targets, self.victims = host, port, targets, victims
        self.url = f"http://{host}:{port}"
        self.fault = None
        self.struck = 0

    async def relay(self, client_in, client_out):
        for port in random.sample(self.targets, len(self.targets)):
            with suppress(OSError):
                server_in, server_out = await asyncio.open_connection("127.0.0.1", port)
                break
        else:
            client_out.close()
            return
        fault = None

        async def pass_requests():
            nonlocal fault
            while data := await client_in.read(2**18):
                if data.startswith(_REQUESTS):
                    fault = self._fault_for(data)
                    if fault == "slow":
                        await asyncio.sleep(random.uniform(0.05, 0.6))
                if fault in ("cut", "fail"):
                    client_out.write(_UNAVAILABLE if fault == "fail" else b"")
                    return
                if fault != "silent":
                    server_out.write(data)
                    await server_out.drain()

        async def pass_replies():
            nonlocal fault
            while data := bytearray(await server_in.read(2**18)):
                if fault == "mute" and not data.startswith(b"HTTP/1.1 100"):
                    return
                body = data.find(b"\r\n\r\n") + 4 if data.startswith(b"HTTP/") else 0
                if fault == "corrupt" and body < len(data):
                    data[random.randrange(body, len(data))] ^= 1 << random.randrange(8)
                    fault = None
                client_out.write(data)
                await client_out.drain()

        directions = [asyncio.create_task(pump()) for pump in (pass_requests, pass_replies)]
        try:
            await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for direction in directions:
                direction.cancel()
            client_out.close()
            server_out.close()
            await asyncio.gather(*directions, return_exceptions=True)

    def _fault_for(self, request):
        fault = self.fault
        spared = fault == "mute" and request.startswith((b"GET", b"HEAD"))
        spared |= fault in ("fail", "mute") and random.random() < 0.5
        if fault is None or spared or not request.startswith(self.victims):
            return None
        self.struck += 1
        return fault


class Switchboard:
    """Serves links from a thread of its own."""

    def __init__(self, links):
        self._links = links
        self._listening = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self):
        self._thread.start()
        assert self._listening.wait(30), "The links could not listen"

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        servers = [await asyncio.start_server(k.relay, k.host, k.port) for k in self._links]
        self._listening.set()
        await self._stop.wait()
        for server in servers:
            server.close()
