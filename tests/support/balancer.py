"""A load balancer on loopback, which can end TLS."""

import asyncio
import contextlib
import ssl
import threading


async def _pump(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


@contextlib.contextmanager
def balanced(port, addresses, certificate=None):
    """Pass each connection to `port` on to the first of the addresses that accepts it."""

    async def connect(client_reader, client_writer):
        for address in addresses:
            with contextlib.suppress(ConnectionRefusedError):
                reader, writer = await asyncio.open_connection(*address.split(":"))
                await asyncio.gather(_pump(client_reader, writer), _pump(reader, client_writer))
                break
        client_writer.close()

    async def serve():
        server = await asyncio.start_server(connect, "127.0.0.1", port, ssl=tls)
        listening.set()
        await asyncio.to_thread(stopping.wait)
        server.close()

    tls = None
    if certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*certificate)
    listening, stopping = threading.Event(), threading.Event()
    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    try:
        assert listening.wait(60)
        yield
    finally:
        stopping.set()
        thread.join()
