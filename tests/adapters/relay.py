"""A way to the sidecar that a test can cut, so that the suite's one sidecar can be down for it."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc


class Relay(grpc.GenericRpcHandler):
    def __init__(self, channel):
        self._channel, self.address, self.is_down = channel, "", False

    def service(self, details):
        def pass_on(request, context):
            if self.is_down:
                context.abort(grpc.StatusCode.UNAVAILABLE, "the sidecar is down")
            return self._channel.unary_unary(details.method)(request)

        return grpc.unary_unary_rpc_method_handler(pass_on)


@contextlib.contextmanager
def relayed(address):
    with grpc.insecure_channel(address) as channel, ThreadPoolExecutor(4) as threads:
        relay = Relay(channel)
        server = grpc.server(threads, [relay])
        relay.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            yield relay
        finally:
            server.stop(None).wait()
