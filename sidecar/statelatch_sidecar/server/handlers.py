"""Serving a class's methods as a gRPC service, each behind the service's role.

A method takes a request and a `Caller`. It is found by its RPC's name in snake case, so no RPC of
the contract can be served without the check of the role, or be left out.
"""

import re
from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass

from statelatch_sidecar.runtime.faults import as_call_error
from statelatch_sidecar.server.access import Access, Caller, Role
from statelatch_sidecar.server.status import abort


def method_name(rpc: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", rpc).lower()


def add_service(
    server: grpc.aio.Server,
    descriptor: ServiceDescriptor,
    service: object,
    access: Access,
    role: Role,
) -> None:
    def admit(context: Any) -> Caller:
        caller = access.identify(context)
        caller.require(role)
        return caller

    def unary(method: Any) -> Any:
        async def handle(request: Any, context: Any) -> Any:
            try:
                return await method(request, admit(context))
            except Exception as error:
                failure = as_call_error(error)
            # Outside the `except`, so that no tracer finds the first exception and its text.
            return await abort(context, failure)

        return handle

    def streaming(method: Any) -> Any:
        async def handle(request: Any, context: Any) -> AsyncIterator[Any]:
            try:
                async for response in method(request, admit(context)):
                    yield response
                return
            except Exception as error:
                failure = as_call_error(error)
            await abort(context, failure)

        return handle

    handlers = {}
    for rpc in descriptor.methods:
        method = getattr(service, method_name(rpc.name))
        codecs = (
            GetMessageClass(rpc.input_type).FromString,
            GetMessageClass(rpc.output_type).SerializeToString,
        )
        if rpc.server_streaming:
            handlers[rpc.name] = grpc.unary_stream_rpc_method_handler(streaming(method), *codecs)
        else:
            handlers[rpc.name] = grpc.unary_unary_rpc_method_handler(unary(method), *codecs)
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(descriptor.full_name, handlers)]
    )
