"""The least that a grpc.aio server can do: parse a request and send it back."""

from typing import Any

import grpc
import uvloop

from statelatch.v1.agent_service_pb2 import ProposeRequest

METHOD = "/benchmark.Echo/Echo"


async def _echo(request: ProposeRequest, _context: Any) -> ProposeRequest:
    return request


async def _serve() -> None:
    handler: Any = grpc.unary_unary_rpc_method_handler(
        _echo, ProposeRequest.FromString, ProposeRequest.SerializeToString
    )
    server = grpc.aio.server()
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("benchmark.Echo", {"Echo": handler})]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"listening on 127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(_serve())
