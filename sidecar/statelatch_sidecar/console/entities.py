"""A session's entities as they stand now. The sidecar gives these only to an admin."""

from statelatch.v1.admin_service_pb2 import GetEntityRequest
from statelatch.v1.session_pb2 import Entity
from statelatch_sidecar.console.request_context import ADMIN, RequestContext


async def stored_entity(context: RequestContext, session_id: str, name: str) -> Entity:
    request = GetEntityRequest(entity=name, session_id=session_id)
    stored: Entity = (await context.sidecar.call("GetEntity", request)).entity
    return stored


async def unknown_fields(context: RequestContext, session_id: str) -> set[tuple[str, str]]:
    """Return the entity and field of each value that is unknown now, if the person may ask."""
    if ADMIN not in context.person.roles:
        return set()
    policy = await context.console.policies.in_effect(context.sidecar)
    return {
        (name, field)
        for name in (policy.entities if policy else ())
        for field in (await stored_entity(context, session_id, name)).unknown_fields
    }
