"""What putting a policy into effect would do to the sessions in a store."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from statelatch_sidecar.domain.commands import Migrate
from statelatch_sidecar.domain.decision import Grant
from statelatch_sidecar.domain.entity import Entity
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Body, Header, Kind, Record, Source
from statelatch_sidecar.domain.session import HoldCause, Session
from statelatch_sidecar.engine import Policies, moves_of, shared_keys
from statelatch_sidecar.ledger.loading import by_owner, from_rows, load, stored_policies
from statelatch_sidecar.ledger.store import Reader
from statelatch_sidecar.policy import compatibility
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError
from statelatch_sidecar.policy.shapes import Field, Validation
from statelatch_sidecar.runtime.commit_batch import CommitBatch, KnownPolicies

_SESSION, _SHARED = "session", "shared entity"
_PLURALS = {_SESSION: "sessions", _SHARED: "shared entities"}


@dataclass
class MigrationPlan:
    """What a policy would do to the stored sessions, in sentences."""

    # The sessions that get a record, and how many of them make each move.
    sessions: list[str] = field(default_factory=list)
    moves: list[str] = field(default_factory=list)
    # What is permitted, but may not be meant.
    notes: list[str] = field(default_factory=list)
    # With any of these, the policy cannot take effect.
    refusals: list[str] = field(default_factory=list)


async def put_into_effect(
    batch: CommitBatch, policy: Policy, known: KnownPolicies, actor: str
) -> MigrationPlan | None:
    """Record a policy and its moves in an exclusive batch, or return None if it is in effect."""
    plan = await plan_migration(batch.reader, policy, known)
    if plan and plan.refusals:
        raise CallError(Cause.POLICY_REFUSED, "\n".join(plan.refusals))
    known.adopt(policy)
    if plan:
        batch.policies = Policies(policy, known)
        header = Header(Kind.POLICY, batch.clock(), actor, Source.SIDECAR, policy.version)
        message = f"The policy `{policy.name}` took effect."
        batch.add(Record(header, Body(policy=policy.text, message=message)))
        moves = [Migrate(session_id) for session_id in plan.sessions]
        await batch.prefetch(moves)
        for move in moves:
            if isinstance(answer := await batch.run(move, actor), CallError):
                raise answer
    return plan


async def plan_migration(
    reader: Reader, policy: Policy, known: KnownPolicies
) -> MigrationPlan | None:
    """Return what putting a policy into effect would do, or None if it is in effect."""
    stored = await stored_policies(reader)
    if not stored:
        return MigrationPlan()
    if stored[-1][0] == policy.version:
        return None
    old = await _stored_policy(reader, known, stored[-1][0])
    return await _Planner(reader, known, old, policy).plan()


async def _stored_policy(reader: Reader, known: KnownPolicies, version: str) -> Policy:
    try:
        return await known.load(reader, version)
    except PolicyError as error:
        message = f"the stored policy {version} does not load: {error.problems[0]}"
        raise CallError(Cause.POLICY_REFUSED, message) from None


class _Tally:
    """Sentences, and how many sessions or shared entities each is true of."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()

    def add(self, unit: str, sentences: Iterable[str]) -> None:
        self._counts.update({(sentence, unit) for sentence in sentences})

    def lines(self) -> list[str]:
        return [
            f"{count:,} {unit if count == 1 else _PLURALS[unit]}: {sentence}"
            for (sentence, unit), count in sorted(self._counts.items())
        ]


class _Planner:
    """Reads the store to make a `MigrationPlan`. Each of its checks yields reasons to refuse."""

    def __init__(self, reader: Reader, known: KnownPolicies, old: Policy, new: Policy) -> None:
        self._reader, self._known, self._old, self._new = reader, known, old, new
        self._breaking = compatibility.breaking_changes(old, new)
        self._removed = set(compatibility.removed_fields(old, new)) - self._breaking.keys()
        self._added = dict(compatibility.added_fields(old, new))
        self._lost_counts = compatibility.lost_counts(old, new)
        # A label that goes as another comes may be that same label, renamed.
        has_new_label = new.labels.keys() - old.labels.keys()
        self._lost_labels = old.labels.keys() - new.labels.keys() if has_new_label else set()
        self._moved_ids: list[str] = []
        self._moves, self._notes, self._refusals = _Tally(), _Tally(), _Tally()

    async def plan(self) -> MigrationPlan:
        if self._may_touch_state():
            async with self._reader.snapshot() as snapshot:
                async for key, rows in by_owner(snapshot.all_rows('["session",')):
                    await self._add_session(from_rows(key, rows))
                async for key, rows in by_owner(snapshot.all_rows('["shared",')):
                    entity = from_rows(key, rows)
                    self._notes.add(_SHARED, self._unread_fields([entity]))
                    self._refusals.add(_SHARED, self._check_fields(entity))
        refusals = self._refusals.lines() + compatibility.lost_counters(self._old, self._new)
        return MigrationPlan(self._moved_ids, self._moves.lines(), self._notes.lines(), refusals)

    def _may_touch_state(self) -> bool:
        """Whether the state must be read. After a change of rules alone, as is usual, it is not."""
        old, new = self._old, self._new
        return bool(
            self._breaking
            or self._removed
            or self._added
            or self._lost_counts
            or self._lost_labels
            or compatibility.adds_labels(old, new)
            or old.states.keys() - new.states.keys()
            or old.state_moves.keys() - new.state_moves.keys()
            or old.action_moves != new.action_moves
            or any(old.state(name).final and not state.final for name, state in new.states.items())
        )

    async def _add_session(self, session: Session) -> None:
        status, new = session.status, self._new
        is_live = not (status.closed or self._old.state(status.state).final)
        # A finished session's move into a state that is not final would bring it back to life.
        ends = status.closed or new.state(new.state_moves.get(status.state, status.state)).final
        if (moves := moves_of(new, status)) and (is_live or ends):
            self._moved_ids.append(session.identity.session_id)
            self._moves.add(_SESSION, moves)
        refusals: list[str] = []
        if is_live:
            self._notes.add(_SESSION, self._unread_fields(session.entities.values()))
            refusals += self._check_state(status.state, "in")
            for entity in session.entities.values():
                refusals += self._check_fields(entity)
            refusals += self._check_sharing(session)
            refusals += self._check_counts(session)
        elif not (status.closed or new.state(status.state).final):
            refusals.append(f"finished in `{status.state}`, which would not be final; rename it")
        for grant in await self._unsettled(session):
            issuer = await _stored_policy(self._reader, self._known, grant.policy_version)
            refusals += self._check_grant(grant, issuer)
        self._refusals.add(_SESSION, refusals)

    def _unread_fields(self, entities: Iterable[Entity]) -> Iterator[str]:
        for entity in entities:
            for name in entity.fields:
                if (entity.meta.name, name) in self._removed:
                    yield f"{entity.meta.name}.{name} is stored, and nothing will read it any more"

    def _check_state(self, state: str, how: str) -> Iterator[str]:
        if state not in self._new.states and state not in self._new.state_moves:
            advice = "give its successor `renamed_from`, or map it under `removed_states`"
            yield f"{how} the state `{state}`, which the policy lacks; {advice}"

    def _check_sharing(self, session: Session) -> Iterator[str]:
        """A session keeps the keys that it has, and needs one for each entity that is shared."""
        wanted, keys = shared_keys(self._new, session.identity), session.identity.shared_keys
        for name, entity in self._new.entities.items():
            key = wanted.get(name)
            if entity.shared_by and key is None:
                yield f"no value for `{entity.shared_by.text}`, which `{name}` is shared by"
            elif keys.get(name, key) != key:
                yield f"`{name}` is shared in another way; add a new entity instead"

    def _check_counts(self, session: Session) -> Iterator[str]:
        """Under a name that has no count, an action could run again as if it never had."""
        used = {*session.status.successes, *(pending.action for pending in session.status.pending)}
        for before, now in self._old.action_moves.items():
            dropped = now not in self._new.actions and now not in self._new.action_moves
            if now in used and dropped and before in self._new.actions:
                yield f"`{now}` has been used; give `{before}` `renamed_from: {now}`"
        for label in self._lost_labels & session.status.labels.keys():
            yield f"the label `{label}` is set; add a label and remove one in two reloads"
        for name in used & self._lost_counts.keys():
            advice = f"give its successor `renamed_from: {name}`, or remove the rule first"
            yield f"{self._lost_counts[name]}; {advice}"

    def _check_fields(self, entity: Entity) -> Iterator[str]:
        for name, value in entity.fields.items():
            place, path = (entity.meta.name, name), f"{entity.meta.name}.{name}"
            if place in self._breaking:
                yield f"{path} is stored, but {self._breaking[place]}; add a new field instead"
            elif shape := self._added.get(place):
                validation = Validation("value", partial=True, unknown_fields="drop")
                shape.read(value, "", validation)
                if validation.findings:
                    yield f"{path} is stored with an earlier type; choose another name"

    def _check_grant(self, grant: Grant, issuer: Policy) -> Iterator[str]:
        """A grant settles by its own policy's steps, which must lead somewhere in the new one."""
        action = issuer.actions.get(grant.action)
        if action is None:
            return
        breaking = compatibility.breaking_changes(issuer, self._new)
        how = f"an unsettled `{action.name}`"
        known_as = self._old.action_moves.get(action.name, action.name)
        moves = self._new.action_moves
        if (counted_as := moves.get(known_as, known_as)) != moves.get(action.name, action.name):
            yield f"{how} counts as `{counted_as}`; keep it in that `renamed_from`"
        for step in (*action.on_success, *action.on_failure):
            if step.goto:
                yield from self._check_state(step.goto, f"{how} leads to")
            for target in (write.target for write in step.writes):
                first = target.parts[0] if target.parts else None
                names = (
                    [first.json_name]
                    if isinstance(first, Field)
                    else target.entity.shape.by_json_name
                )
                for why in filter(None, (breaking.get((target.entity.name, n)) for n in names)):
                    yield f"{how} writes {target.text}, but {why}"

    async def _unsettled(self, session: Session) -> list[Grant]:
        status = session.status
        ids = [grant.decision_id for grant in status.grants]
        ids += [
            hold.decision_id for hold in status.holds if hold.cause is HoldCause.UNKNOWN_OUTCOME
        ]
        decision_states = await load(self._reader, [("decision", id_) for id_ in ids])
        return [decision.grant for decision in decision_states.values()]
