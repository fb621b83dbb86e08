"""`CallerService`, which tells callers their own name and roles."""

from statelatch.v1 import caller_service_pb2 as pb
from statelatch_sidecar.server.access import Caller


class CallerService:
    """The RPC that tells a caller who it is."""

    async def get_caller(
        self, _request: pb.GetCallerRequest, caller: Caller
    ) -> pb.GetCallerResponse:
        return pb.GetCallerResponse(
            name=caller.actor, roles=sorted(caller.roles), groups=sorted(caller.groups)
        )
