"""Writing fields as the host."""

import grpc

from statelatch._errors import FieldConflict, SidecarError
from statelatch._transport import Transport
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.session_pb2 import Entity

_CODES = {code.value[0]: code for code in grpc.StatusCode}


async def write(transport: Transport, request: pb.SetFieldsRequest) -> Entity:
    # A batch carries an error's metadata in its reply. A lone call carries it as a
    # `google.rpc.Status`, which only a further package could decode.
    batch = pb.BatchRequest(calls=[pb.BatchCall(set_fields=request)])
    reply: pb.BatchResponse = await transport.call("Batch", batch)
    [result] = reply.results
    if result.HasField("set_fields"):
        return result.set_fields.entity
    error = result.error
    message = f"SetFields failed: {error.message}"
    if error.reason == "FIELD_CONFLICT":
        raise FieldConflict(message, error.metadata["field"], int(error.metadata["version"]))
    raise SidecarError(message, _CODES[error.code], error.reason)
