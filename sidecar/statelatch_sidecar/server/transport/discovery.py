"""Health, which answers anyone, and reflection, which answers any caller that is known."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.server.access.authentication import Access
from statelatch_sidecar.server.transport.status import abort

# A service that is up while the process answers. Restarting a sidecar does not mend its database.
LIVENESS = "liveness"
_Status = health_pb2.HealthCheckResponse


async def add_health(servers: Sequence[grpc.aio.Server], names: Sequence[str]) -> Any:
    """Add one health service to the servers, with every name serving, and return it."""
    service = health.aio.HealthServicer()
    for name in (LIVENESS, *names):
        await service.set(name, _Status.SERVING)
    for server in servers:
        health_pb2_grpc.add_HealthServicer_to_server(service, server)
    return service


async def update_health(
    service: Any, names: Sequence[str], unavailable_error: Callable[[], object]
) -> None:
    """Keep the named services not serving for as long as there is an `unavailable_error`."""
    shown: int = _Status.SERVING
    while True:
        if (status := _Status.NOT_SERVING if unavailable_error() else _Status.SERVING) != shown:
            shown = status
            for name in ("", *names):
                await service.set(name, status)
        await asyncio.sleep(0.1)


def add_reflection(server: grpc.aio.Server, names: Sequence[str], access: Access) -> None:
    stock = reflection.aio.ReflectionServicer(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME]
    )
    add: Any = reflection_pb2_grpc.add_ServerReflectionServicer_to_server
    add(_Reflection(stock, access), server)


class _Reflection:
    """gRPC's stock reflection service, behind a check that the caller is known."""

    def __init__(self, stock: Any, access: Access) -> None:
        self._stock, self._access = stock, access

    async def ServerReflectionInfo(self, requests: Any, context: Any) -> AsyncIterator[Any]:
        try:
            await self._access.authenticate(context)
        except CallError as error:
            await abort(context, error)
        async for response in self._stock.ServerReflectionInfo(requests, context):
            yield response
