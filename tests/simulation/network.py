"""The way between an actor and the sidecar, which delays, loses and repeats."""

import asyncio

from google.protobuf.json_format import MessageToDict

from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.ledger.store import StoreError
from statelatch_sidecar.server.access.caller import Caller
from statelatch_sidecar.server.access.roster import Role
from tests.simulation.checker.approvals import groups_of
from tests.simulation.sidecar import policies

_ROLES = frozenset(Role)
_MOST_ATTEMPTS = 500
_WORTH_REPEATING = ("STORE_FAILED", "SHUTTING_DOWN", "OVERLOADED")


def caller(actor):
    return Caller(actor, _ROLES, groups=frozenset(groups_of(actor)))


def plain(message):
    pool = policies()[0].actions["pay"].params.descriptor.file.pool
    return MessageToDict(message, preserving_proto_field_name=True, descriptor_pool=pool)


class Network:
    def __init__(self, world, sidecar):
        self._world, self._sidecar = world, sidecar
        self._copies = []

    async def call(self, actor, rpc, request):
        """Repeats the call until it is answered. Gives None for a refusal."""
        world, sent = self._world, plain(request)
        for name, member in _members(rpc, sent):
            world.note("request", actor=actor, rpc=name, request=member)
        for _ in range(_MOST_ATTEMPTS):
            if world.strikes("duplicate", 0.05):
                delay_s = world.rng.choice([0.001, 0.02, 2])
                copy = self._attempt(actor, rpc, request, sent, delay_s)
                self._copies.append(asyncio.create_task(copy))
            answer = await self._attempt(actor, rpc, request, sent, 0.002)
            if answer is None or answer in _WORTH_REPEATING or world.strikes("lost reply", 0.03):
                await world.pause(0.05)
            else:
                return None if isinstance(answer, str) else answer
        raise TimeoutError(f"{rpc} {sent} got no answer in {_MOST_ATTEMPTS} attempts")

    async def drain(self):
        """Waits for the duplicated calls, and raises what any of them raised."""
        await asyncio.gather(*self._copies)

    async def _attempt(self, actor, rpc, request, sent, delay_s):
        """The response, the reason of an error, or None when nothing came back."""
        world = self._world
        await world.pause(delay_s)
        if not self._sidecar.is_up:
            return None
        task = self._sidecar.spawn(self._serve(actor, rpc, request, sent))
        if world.strikes("caller gave up", 0.02):
            asyncio.get_running_loop().call_later(world.rng.uniform(0, 0.006), task.cancel)
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    async def _serve(self, actor, rpc, request, sent):
        """A reply enters the history as it leaves the sidecar, so a lost one is checked too."""
        world, loop = self._world, asyncio.get_running_loop()
        since, start_s = self._sidecar.disk.record_count, loop.time()
        members = _members(rpc, sent)
        try:
            answer = await self._sidecar.method(rpc)(request, caller(actor))
        except (CallError, StoreError) as error:
            answer = error.cause.name if isinstance(error, CallError) else "STORE_FAILED"
            results = [{"error": {"reason": answer}}] * len(members)
        else:
            results = plain(answer)["results"] if rpc == "batch" else [{rpc: plain(answer)}]
        for (name, member), result in zip(members, results, strict=True):
            world.operations += 1
            world.note(
                "reply",
                actor=actor,
                rpc=name,
                request=member,
                response=result.get(name),
                error=result.get("error", {}).get("reason"),
                since=since,
                took_s=loop.time() - start_s,
            )
        return answer


def _members(rpc, sent):
    calls = sent["calls"] if rpc == "batch" else [{rpc: sent}]
    return [member for call in calls for member in call.items()]
