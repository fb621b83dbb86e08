"""What the relay can do to a reply, once the sidecar has made it."""

import grpc


def lose(_reply, context):
    context.abort(grpc.StatusCode.UNAVAILABLE, "the reply was lost")


def overload(_reply, context):
    context.set_trailing_metadata([("statelatch-reason", "OVERLOADED")])
    context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many calls")


def shed(_reply, context):
    context.abort(grpc.StatusCode.CANCELLED, "")


def fail(_reply, context):
    context.abort(grpc.StatusCode.INTERNAL, "a fault")
