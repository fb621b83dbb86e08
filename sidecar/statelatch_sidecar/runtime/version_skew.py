"""Deciding beside sidecars that have another policy, as in a rolling update.

Each decides by its own. Where two policies would misread each other's sessions, the one that took
effect last goes on, and a sidecar with the other decides nothing.
"""

from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.session import Session
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.loading import stored_policies
from statelatch_sidecar.ledger.store import Reader, Row
from statelatch_sidecar.policy.compatibility import clash
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError
from statelatch_sidecar.runtime.commit_batch import CommitBatch, KnownPolicies
from statelatch_sidecar.runtime.faults import log

_ADVICE = "repeat the call on a sidecar that has the newer policy"


class VersionSkew:
    """Tracks whether a later policy in the ledger clashes with this sidecar's."""

    def __init__(self, known: KnownPolicies) -> None:
        self._known = known
        self._seen: tuple[Row | None, str] = (None, "")
        self._why: str | None = None

    def refusal(self, own: Policy) -> CallError | None:
        if self._why and self._seen[1] == own.version:
            return CallError(Cause.POLICY_SUPERSEDED, f"{self._why}; {_ADVICE}")
        return None

    async def follow(self, reader: Reader, adopted: Row | None, own: Policy) -> None:
        """Catch up with the ledger's policies. Each writes `adopted` as it takes effect."""
        if self._seen == (adopted, own.version):
            return
        later: list[str] = []
        for entry in await reader.policy_entries():
            version = unseal(entry).header.policy_version
            later = [] if version == own.version else [*later, version]
        why = None
        for version in dict.fromkeys(later):
            why = why or await self._clash(reader, own, version)
        if why and why != self._why:
            log.error("this sidecar decides nothing until it has a newer policy: %s", why)
        self._seen, self._why = (adopted, own.version), why

    async def _clash(self, reader: Reader, own: Policy, version: str) -> str | None:
        try:
            why = clash(own, await self._known.load(reader, version))
        except PolicyError:
            why = "this release cannot load it"
        if not why:
            return None
        return f"policy {version} has taken effect, and {own.version} cannot run beside it: {why}"


async def foreign_state(
    batch: CommitBatch, command: Command, session: Session | None
) -> CallError | None:
    """Return the error for acting in a state that the policy lacks. Reads and closes get none."""
    if (
        session
        and (state := session.status.state) not in batch.policies.current.states
        and isinstance(command, commands.Request | commands.Claim | commands.Release)
        and not (session.status.closed or await _is_final(batch, state))
    ):
        message = f"the session is in `{state}`, a state that this sidecar's policy lacks"
        return CallError(Cause.POLICY_SUPERSEDED, f"{message}; {_ADVICE}")
    return None


async def _is_final(batch: CommitBatch, state: str) -> bool:
    """Whether a state is final in the last policy to have it, which may be an older one."""
    for version, _ in reversed(await stored_policies(batch.reader)):
        await batch.load([("policy", version)])
        if found := batch.policies.known[version].states.get(state):
            return found.final
    return True
