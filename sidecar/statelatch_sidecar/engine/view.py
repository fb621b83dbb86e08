"""A session as it stands at one moment, for the engine and its callers to read."""

from msgspec import Struct

from statelatch_sidecar.domain.entities import Entities
from statelatch_sidecar.domain.entity import Entity
from statelatch_sidecar.domain.session import Agent, Hold, Identity, Pending, Status, SubjectState
from statelatch_sidecar.policy.model import Policy


class SessionView(Struct, frozen=True):
    """A session, with the shared entities and the limits that apply to it."""

    policy: Policy
    now_us: int
    identity: Identity
    status: Status
    fingerprint: str
    user_messages: tuple[str, ...]
    entities: Entities
    subject_state: SubjectState
    agent: Agent

    @property
    def holds(self) -> tuple[Hold, ...]:
        """The session's own holds, then those of its subject's other sessions."""
        if not self.subject_state.holds:
            return self.status.holds
        others = (hold for hold in self.subject_state.holds if hold not in self.status.holds)
        return (*self.status.holds, *others)

    @property
    def reviews(self) -> list[Pending]:
        return [pending for pending in self.status.pending if pending.review]

    @property
    def counts_by_subject(self) -> bool:
        """Whether strikes and holds are the subject's. Sessions without a subject share none."""
        return self.policy.limits.by_subject and bool(self.identity.subject)

    @property
    def strikes(self) -> tuple[str, ...]:
        return self.subject_state.strikes if self.counts_by_subject else self.status.strikes

    @property
    def finished(self) -> bool:
        return self.status.closed or self.policy.state(self.status.state).final

    @property
    def stopped(self) -> bool:
        """Whether every proposal is refused, even in shadow mode."""
        return self.status.closed or self.agent.paused or bool(self.holds)

    @property
    def allowed_actions(self) -> tuple[str, ...]:
        return () if self.stopped else self.policy.state(self.status.state).actions

    def entity(self, name: str) -> Entity:
        return self.entities.entity(name)
