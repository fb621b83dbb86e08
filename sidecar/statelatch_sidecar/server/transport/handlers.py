"""Serving a class's methods as a gRPC service, each behind the service's role.

A method takes a request and a `Caller`. It is found by its RPC's name in snake case, so no RPC of
the contract can be served without the check of the role, or be left out.
"""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import aclosing
from types import ModuleType
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from statelatch_sidecar.runtime.faults import as_call_error
from statelatch_sidecar.server.access.authentication import Access
from statelatch_sidecar.server.access.caller import Caller
from statelatch_sidecar.server.access.roster import Role
from statelatch_sidecar.server.checks import invalid
from statelatch_sidecar.server.transport.admission import Admission, RequestReader
from statelatch_sidecar.server.transport.status import abort, note_abandoned


def method_name(rpc: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", rpc).lower()


def add_service(
    server: grpc.aio.Server,
    access: Access,
    admission: Admission,
    contract: ModuleType,
    service: object,
    role: Role | None,
) -> str:
    """Serve the one service of a generated module, and return the service's name.

    With no role, the service answers any caller that is known.
    """
    [descriptor] = contract.DESCRIPTOR.services_by_name.values()
    handlers = {
        rpc.name: _handler(rpc, getattr(service, method_name(rpc.name)), access, admission, role)
        for rpc in descriptor.methods
    }
    # gRPC keeps a queue for each registered method, so a flood of one kind starves no other.
    server.add_registered_method_handlers(descriptor.full_name, handlers)
    return str(descriptor.full_name)


def _handler(
    rpc: MethodDescriptor, method: Any, access: Access, admission: Admission, role: Role | None
) -> Any:
    """Wrap a method in the check of the role, admission, and the turning of errors to statuses."""
    parse = GetMessageClass(rpc.input_type).FromString
    reader, is_report = RequestReader(), rpc.name == "Report"

    async def authorize(context: Any) -> Caller:
        caller = await access.authenticate(context)
        if role is not None:
            caller.require(role)
        return caller

    def parsed(data: bytes) -> Any:
        # Left to gRPC, bytes that do not parse would end as UNKNOWN, with a traceback in the log.
        try:
            return parse(data)
        except DecodeError:
            expected = f"a whole {rpc.input_type.full_name}, with its text in UTF-8"
            raise invalid(f"the request is not {expected}") from None

    async def unary(_requests: Any, context: Any) -> Any:
        try:
            caller, data = await authorize(context), await reader.read(context)
            admission.enter(len(data), is_report=is_report)
            try:
                work = method(parsed(data), caller)
                if access.can_revoke:
                    work = access.unless_revoked(context, caller, work)
                return await work
            finally:
                admission.leave(len(data))
        except asyncio.CancelledError:
            note_abandoned(context)
            raise
        except Exception as error:
            failure = as_call_error(error)
        # Outside the `except`, so that no tracer finds the first exception and its text.
        return await abort(context, failure)

    async def streaming(_requests: Any, context: Any) -> AsyncIterator[None]:
        try:
            caller, data = await authorize(context), await reader.read(context)
            with admission.stream(len(data)):
                async with aclosing(method(parsed(data), caller)) as responses:
                    async for response in responses:
                        # A stream may outlast its caller's token.
                        await authorize(context)
                        await context.write(response)
            return
        except asyncio.CancelledError:
            note_abandoned(context)
            raise
        except grpc.aio.InternalError:
            # What `write` raises when the caller has gone.
            note_abandoned(context)
            return
        except Exception as error:
            failure = as_call_error(error)
        # OpenTelemetry's interceptor needs a generator. This one never pauses at a `yield`: gRPC
        # would drop it there when a stalled caller leaves, and its span could not end properly.
        yield await abort(context, failure)

    serialize = GetMessageClass(rpc.output_type).SerializeToString
    # A stream of one request is the same on the wire, and is read only when the handler asks.
    # gRPC would read the request of a unary handler before admission could bound the memory.
    if rpc.server_streaming:
        return grpc.stream_stream_rpc_method_handler(streaming, response_serializer=serialize)
    return grpc.stream_unary_rpc_method_handler(unary, response_serializer=serialize)
