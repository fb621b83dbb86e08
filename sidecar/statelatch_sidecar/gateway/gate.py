"""The policy's say in all of MCP but tools. Each request in `LOOKUPS` is decided and recorded."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import anyio
from mcp import types
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from statelatch import Decision, Grant, SidecarError
from statelatch_sidecar.gateway import proposals, results
from statelatch_sidecar.gateway.hosts import Host
from statelatch_sidecar.gateway.messages import Payload, refusal
from statelatch_sidecar.gateway.offers import SessionOffer
from statelatch_sidecar.gateway.pool import UpstreamPool
from statelatch_sidecar.gateway.proposals import ToolProposal
from statelatch_sidecar.gateway.reports import Reports
from statelatch_sidecar.gateway.review_store import ReviewStore
from statelatch_sidecar.gateway.scheduling import Deadline
from statelatch_sidecar.gateway.sessions import GatewaySession
from statelatch_sidecar.gateway.upstream import describe
from statelatch_sidecar.gateway.user_reviews import ask_user
from statelatch_sidecar.policy.mcp_lookups import LOOKUP_OF, LOOKUPS

# The members of a server's request that a rule can read. Its text is the lookup's result.
_JUDGED = ("maxTokens", "includeContext", "mode", "url")
# How to return a masked text, for the methods whose result can take one.
_MASKED: dict[str, Callable[[Payload, str], Payload]] = {
    "resources/read": lambda params, text: {"contents": [{"uri": params["uri"], "text": text}]},
    "prompts/get": lambda _, text: {
        "messages": [{"role": "user", "content": {"type": "text", "text": text}}]
    },
}


class Services(NamedTuple):
    """The parts of a gateway that all its requests use."""

    pool: UpstreamPool
    reviews: ReviewStore
    reports: Reports


class Gate:
    """Stands between a session's host and its servers, for one request or one connection."""

    def __init__(self, session: GatewaySession, host: Host, services: Services) -> None:
        self.session, self.host = session, host
        self._pool, self.reviews, self.reports = services
        self._turn_id = session.turn_id
        # As it was at the request's start. A connection's gate has none, and asks each time.
        self.offer: SessionOffer | None = None
        # The grant of the host's request once that is allowed, and its deadline if it is a call.
        self.grant: Grant | None = None
        self.deadline: Deadline | None = None

    @property
    def capabilities(self) -> Payload:
        """What the host can answer, and the policy permits a server to ask."""
        return {
            lookup.capability: self.host.capabilities[lookup.capability]
            for lookup in LOOKUPS
            if lookup.sent_by_server
            and lookup.capability in self.host.capabilities
            and self.offer
            and self.offer.permits(lookup.action)
        }

    @asynccontextmanager
    async def entered(self) -> AsyncIterator[SessionOffer]:
        """Yield what the policy offers now, with the servers connected and told of the host."""
        self.offer = await self.session.offer()
        strangers = [each for each in self.session.registry.upstreams if not each.introduced]
        if strangers:
            async with anyio.create_task_group() as tasks:
                for upstream in strangers:
                    tasks.start_soon(upstream.introduce, self.capabilities)
        async with self._pool.lease(self.session.registry):
            yield self.offer

    def permits(self, method: str) -> bool:
        assert self.offer
        return self.offer.permits(LOOKUP_OF[method].action)

    async def look_up(
        self, method: str, params: Payload, fetch: Callable[[], Awaitable[Payload]]
    ) -> Payload:
        """Decide on a request, fetch its result, report that, and return what the host may see.

        Raises `MCPError` for a denial, and `SidecarError` or whatever `fetch` raises.
        """
        remote, lookup = await self.session.remote(), LOOKUP_OF[method]
        if lookup.sent_by_server:
            grant = await self._grant(ToolProposal(remote, uuid4().hex, lookup.action, params))
        else:
            try:
                proposal = ToolProposal(remote, self._turn_id, lookup.action, params)
                self.grant = grant = await self._grant(proposal)
            finally:
                self.session.turn_id = uuid4().hex
        try:
            result = await fetch()
        except BaseException as error:
            report_error = partial(remote.report_error, other_text=results.error_data(error))
            reply = await self.reports.send(report_error, grant.decision_id, describe(error))
            if results.withholds_error(grant, reply) and isinstance(error, Exception):
                raise refusal(f"`{method}` failed, and its error is withheld.") from None
            raise
        text = _text(method, result)
        other_text = results.other_text(result, text) if grant.screened else ""
        report = partial(remote.report, other_text=other_text)
        reply = await self.reports.send(report, grant.decision_id, text)
        whole = types.CallToolResult(content=[types.TextContent(text=text)])
        shown = results.reported(whole, grant, reply)
        if shown is whole:
            return result
        if shown.is_error or method not in _MASKED:
            raise refusal(f"The policy withholds the result of `{method}`.")
        return _MASKED[method](params, results.result_text(shown))

    async def ask(self, server: str, method: str, params: Payload) -> Payload:
        """Put a server's question to the host, if the policy allows it. Raises `MCPError`."""
        if not self.host.takes_questions:
            raise refusal(f"the host cannot answer `{method}`")
        with ExitStack() as waiting:
            if self.deadline:
                waiting.enter_context(self.deadline.asking(may_be_abandoned=self.host.modern))
            await self.admit(server, method, params)
            try:
                return await self.host.ask(method, params)
            except ValidationError:
                raise refusal(f"the host's answer to `{method}` is malformed") from None

    async def admit(self, server: str, method: str, params: Payload) -> None:
        """Decide on a server's question, and record its text. Raises `MCPError` for a refusal."""
        lookup = LOOKUP_OF.get(method)
        judged = {"server": server} | {key: params[key] for key in _JUDGED if key in params}
        if not (lookup and lookup.sent_by_server and lookup.capability in self.host.capabilities):
            raise refusal(f"the host cannot answer `{method}`")
        if lookup.capability == "elicitation":
            mode = judged.setdefault("mode", "form")
            if not self.host.elicits(mode):
                raise refusal(f"the host has no elicitation by {mode}")

        async def question() -> Payload:
            return params

        try:
            offer = self.offer or await self.session.offer()
            if lookup.capability == "sampling" and offer.has_secrets:
                raise refusal("the policy keeps secrets from the model, and this cannot be masked")
            # Were it proposed, a server could run up the model's corrections, and hold the session.
            if not offer.permits(lookup.action):
                raise refusal(f"the policy does not permit `{lookup.action}`")
            await self.look_up(method, judged, question)
        except SidecarError:
            raise refusal("the Statelatch sidecar gave no decision") from None

    async def log(self, params: Payload) -> None:
        """Pass on a server's log message, unless it might repeat what the policy withholds."""
        with suppress(SidecarError):
            if not self._may_withhold(self.offer or await self.session.offer()):
                await self.host.log(params)

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        await self.host.progress(progress, total, self._remark(message))

    def task_status(self, message: str | None) -> None:
        if self.deadline:
            self.deadline.became_task()
        self.host.task_status(self._remark(message))

    def _remark(self, message: str | None) -> str | None:
        """Return a server's words on a request under way, if the host may see them."""
        is_allowed = self.grant and self.offer and not self._may_withhold(self.offer)
        return message if is_allowed else None

    def _may_withhold(self, offer: SessionOffer) -> bool:
        return offer.has_secrets or bool(self.grant and self.grant.screened)

    async def _grant(self, proposal: ToolProposal) -> Grant:
        session, decision = proposal.session, await self._decide(proposal)
        if decision.awaits_user and await ask_user(self.host, self.session, decision.decision_id):
            decision = await self._decide(proposal)
        if decision.grant is None:
            denial = results.not_granted(decision)
            raise MCPError(types.INVALID_REQUEST, results.result_text(denial), denial.meta)
        if decision.grant.edit_note or set(decision.removed) - {"server"}:
            why = f"`{proposal.action}` runs only as it was sent, and its params were changed."
            await self.reports.send(session.report_error, decision.decision_id, why)
            raise refusal(why)
        return decision.grant

    async def _decide(self, proposal: ToolProposal) -> Decision:
        try:
            with anyio.CancelScope(shield=True):
                decision = await proposals.decide(proposal, self.reviews, execute=False)
        except proposals.GrantLost as lost:
            why = "The grant was lost on the way."
            await self.reports.send(proposal.session.report_error, str(lost), why)
            raise refusal(why) from None
        assert isinstance(decision, Decision)
        return decision


def _text(method: str, payload: Payload) -> str:
    """Return the text that the policy reads: a listing's JSON, or else each text in the payload."""
    if method.endswith("/list"):
        return json.dumps(payload, ensure_ascii=False)
    return "\n".join(_texts(payload)) or "[no text]"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for member in value:
            yield from _texts(member)
    elif isinstance(value, dict):
        for key, member in value.items():
            if key in ("text", "systemPrompt", "message") and isinstance(member, str):
                yield member
            elif key != "_meta":
                yield from _texts(member)
