"""The caller of an RPC, and `CallerService`, which tells callers their own name and roles."""

from typing import NamedTuple

from statelatch.v1 import caller_service_pb2 as pb
from statelatch_sidecar.domain.approvals import Person
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.ledger.masking import View
from statelatch_sidecar.server.access.roster import ADMIN_NAME, Role

TOKEN_FILE = "admin.token"


class Caller(NamedTuple):
    """Who made a call: the name that records give them, and their roles."""

    actor: str
    roles: frozenset[Role]
    # The W3C trace headers that came with the call.
    trace: tuple[tuple[str, str], ...] = ()
    # The groups for which a reviewer can approve.
    groups: frozenset[str] = frozenset()

    @property
    def as_reviewer(self) -> Person:
        return Person(self.actor, tuple(sorted(self.groups)))

    @property
    def for_user(self) -> Person:
        """The end user, for whom a host speaks."""
        return Person(self.actor, is_user=True)

    def require(self, role: Role, purpose: str = "this call") -> None:
        """Raise `CallError` unless the caller has the role."""
        if role not in self.roles:
            problem = f"{purpose} needs the `{role}` role, which `{self.actor}` lacks"
            advice = (
                f"send `authorization: Bearer TOKEN` with one that has it, as {TOKEN_FILE} does"
            )
            raise CallError(Cause.ROLE_REQUIRED, f"{problem}; {advice}")

    def may_reveal(self, asked: bool) -> bool:
        """Return `asked`. Raises `CallError` if a caller who is no admin asks for secrets."""
        if asked:
            self.require(Role.ADMIN, "`reveal`")
        return asked

    def view(self, reveal: bool) -> View:
        """Return how values are shown to the caller. Raises `CallError` as `may_reveal` does."""
        return View(reveal=self.may_reveal(reveal))


ADMIN = Caller(ADMIN_NAME, frozenset(Role))


class CallerService:
    """The RPC that tells a caller who it is."""

    async def get_caller(
        self, _request: pb.GetCallerRequest, caller: Caller
    ) -> pb.GetCallerResponse:
        return pb.GetCallerResponse(
            name=caller.actor, roles=sorted(caller.roles), groups=sorted(caller.groups)
        )
