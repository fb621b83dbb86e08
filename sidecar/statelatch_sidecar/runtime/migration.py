"""What putting a policy into effect would do to the sessions in a store."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, MutableMapping
from dataclasses import dataclass, field

from statelatch_sidecar.domain.commands import Migrate
from statelatch_sidecar.domain.decision import Grant
from statelatch_sidecar.domain.entity import Entity
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Body, Header, Kind, PolicyText, Record, Source
from statelatch_sidecar.domain.session import HoldCause, Session
from statelatch_sidecar.engine import Policies, moves_of, shared_keys
from statelatch_sidecar.ledger.loading import by_owner, load, stored_policies
from statelatch_sidecar.ledger.rows import from_rows
from statelatch_sidecar.ledger.store import Reader
from statelatch_sidecar.policy import compatibility
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError
from statelatch_sidecar.policy.shapes import Field, Validation
from statelatch_sidecar.runtime.commit_batch import CommitBatch

_SESSION, _SHARED = "session", "shared entity"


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
    batch: CommitBatch, policy: Policy, known: MutableMapping[str, Policy], actor: str
) -> MigrationPlan | None:
    """In a turn that runs alone. None when the policy is the one in effect."""
    plan = await plan_migration(batch.reader, policy, known)
    if plan and plan.refusals:
        raise CallError(Cause.POLICY_REFUSED, "\n".join(plan.refusals))
    known[policy.version] = policy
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
    reader: Reader, policy: Policy, known: MutableMapping[str, Policy]
) -> MigrationPlan | None:
    """None when the policy is the one in effect. `known` gains the stored policies it loads."""
    stored = await stored_policies(reader)
    if not stored:
        return MigrationPlan()
    if stored[-1][0] == policy.version:
        return None
    planner = _Planner(reader, dict(stored), known, policy)
    return await planner.plan(await planner.stored(stored[-1][0]))


class _Planner:
    """Reads the store to make a `MigrationPlan`."""

    def __init__(
        self,
        reader: Reader,
        texts: dict[str, PolicyText],
        known: MutableMapping[str, Policy],
        new: Policy,
    ) -> None:
        self._reader, self._texts, self._known, self._new = reader, texts, known, new
        self._sessions: list[str] = []
        # By list of the plan, how many sessions or shared entities each sentence is true of.
        self._counts: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)

    async def stored(self, version: str) -> Policy:
        if version not in self._known:
            try:
                self._known[version] = await asyncio.to_thread(
                    load_stored_policy, self._texts[version]
                )
            except PolicyError as error:
                message = f"the stored policy {version} does not load: {error.problems[0]}"
                raise CallError(Cause.POLICY_REFUSED, message) from None
        return self._known[version]

    async def plan(self, old: Policy) -> MigrationPlan:
        new = self._new
        self._breaking = compatibility.breaking_changes(old, new)
        self._removed = set(compatibility.removed_fields(old, new)) - self._breaking.keys()
        self._added = dict(compatibility.added_fields(old, new))
        # A change of rules alone, which is the usual one, reads no session.
        lost_states = old.states.keys() - new.states.keys()
        lost_states |= old.state_moves.keys() - new.state_moves.keys()
        renames = new.action_moves != old.action_moves
        revived = any(
            old.state(name).final and not state.final for name, state in new.states.items()
        )
        self._lost_counts = compatibility.lost_counts(old, new)
        fields = self._breaking or self._removed or self._added
        self._lost_labels = (
            old.labels.keys() - new.labels.keys()
            if new.labels.keys() - old.labels.keys()
            else set()
        )
        rules = self._lost_counts or self._lost_labels or compatibility.adds_labels(old, new)
        if fields or lost_states or renames or revived or rules:
            async for item in self._everything():
                if isinstance(item, Session):
                    await self._session(item, old)
                else:
                    self._count(_SHARED, set(self._facts(item)))
        moves, notes, refusals = map(self._sentences, ("moves", "notes", "refusals"))
        return MigrationPlan(
            self._sessions, moves, notes, refusals + compatibility.lost_counters(old, new)
        )

    async def _session(self, session: Session, old: Policy) -> None:
        status, new = session.status, self._new
        found: set[tuple[str, str]] = set()
        live = not (status.closed or old.state(status.state).final)
        moves = moves_of(new, status)
        # A finished session's move into a state that is not final would bring it back to life.
        ends = status.closed or new.state(new.state_moves.get(status.state, status.state)).final
        if moves and (live or ends):
            self._sessions.append(session.identity.session_id)
            found.update(("moves", move) for move in moves)
        if live:
            found.update(self._stranded(status.state, "in"))
            for entity in session.entities.values():
                found.update(self._facts(entity))
            found.update(self._sharing(session))
            found.update(self._counts_lost(session, old))
        elif not (status.closed or new.state(status.state).final):
            found.add(
                ("refusals", f"finished in `{status.state}`, which would not be final; rename it")
            )
        for grant in await self._unsettled(session):
            found.update(self._settlement(grant, await self.stored(grant.policy_version), old))
        self._count(_SESSION, found)

    def _stranded(self, state: str, how: str) -> Iterator[tuple[str, str]]:
        if state not in self._new.states and state not in self._new.state_moves:
            advice = "give its successor `renamed_from`, or map it under `removed_states`"
            yield "refusals", f"{how} the state `{state}`, which the policy lacks; {advice}"

    def _sharing(self, session: Session) -> Iterator[tuple[str, str]]:
        """A session keeps the keys that it has, and needs one for each entity that is shared."""
        wanted, keys = shared_keys(self._new, session.identity), session.identity.shared_keys
        for name, entity in self._new.entities.items():
            key = wanted.get(name)
            if entity.shared_by and key is None:
                yield (
                    "refusals",
                    f"no value for `{entity.shared_by.text}`, which `{name}` is shared by",
                )
            elif keys.get(name, key) != key:
                yield "refusals", f"`{name}` is shared in another way; add a new entity instead"

    def _counts_lost(self, session: Session, old: Policy) -> Iterator[tuple[str, str]]:
        """Under a name that has no count, an action could run again as if it never had."""
        used = {*session.status.successes, *(pending.action for pending in session.status.pending)}
        for before, now in old.action_moves.items():
            dropped = now not in self._new.actions and now not in self._new.action_moves
            if now in used and dropped and before in self._new.actions:
                yield "refusals", f"`{now}` has been used; give `{before}` `renamed_from: {now}`"
        for label in self._lost_labels & session.status.labels.keys():
            yield (
                "refusals",
                f"the label `{label}` is set; add a label and remove one in two reloads",
            )
        for name in used & self._lost_counts.keys():
            advice = f"give its successor `renamed_from: {name}`, or remove the rule first"
            yield "refusals", f"{self._lost_counts[name]}; {advice}"

    def _facts(self, entity: Entity) -> Iterator[tuple[str, str]]:
        for name, value in entity.fields.items():
            place, path = (entity.meta.name, name), f"{entity.meta.name}.{name}"
            if place in self._breaking:
                yield (
                    "refusals",
                    f"{path} is stored, but {self._breaking[place]}; add a new field instead",
                )
            elif place in self._removed:
                yield "notes", f"{path} is stored, and nothing will read it any more"
            elif shape := self._added.get(place):
                validation = Validation("value", partial=True, unknown_fields="drop")
                shape.read(value, "", validation)
                if validation.findings:
                    yield "refusals", f"{path} is stored with an earlier type; choose another name"

    def _settlement(self, grant: Grant, issuer: Policy, old: Policy) -> Iterator[tuple[str, str]]:
        """A grant settles by its own policy's steps, which must lead somewhere in the new one."""
        action = issuer.actions.get(grant.action)
        if action is None:
            return
        breaking = compatibility.breaking_changes(issuer, self._new)
        how = f"an unsettled `{action.name}`"
        known_as, moves = old.action_moves.get(action.name, action.name), self._new.action_moves
        if (counted_as := moves.get(known_as, known_as)) != moves.get(action.name, action.name):
            yield "refusals", f"{how} counts as `{counted_as}`; keep it in that `renamed_from`"
        for step in (*action.on_success, *action.on_failure):
            if step.goto:
                yield from self._stranded(step.goto, f"{how} leads to")
            for target in (write.target for write in step.writes):
                first = target.parts[0] if target.parts else None
                names = (
                    [first.json_name]
                    if isinstance(first, Field)
                    else target.entity.shape.by_json_name
                )
                for why in filter(None, (breaking.get((target.entity.name, n)) for n in names)):
                    yield "refusals", f"{how} writes {target.text}, but {why}"

    async def _unsettled(self, session: Session) -> list[Grant]:
        status = session.status
        ids = [pending.decision_id for pending in status.pending if not pending.review]
        ids += [
            hold.decision_id for hold in status.holds if hold.cause is HoldCause.UNKNOWN_OUTCOME
        ]
        decision_states = await load(self._reader, [("decision", id_) for id_ in ids])
        return [progress.grant for progress in decision_states.values()]

    async def _everything(self) -> AsyncIterator[Session | Entity]:
        async with self._reader.snapshot() as snapshot:
            for kind in ("session", "shared"):
                async for key, rows in by_owner(snapshot.all_rows(f'["{kind}",')):
                    yield from_rows(key, rows)

    def _count(self, unit: str, found: set[tuple[str, str]]) -> None:
        for kind, sentence in found:
            self._counts[kind][sentence, unit] += 1

    def _sentences(self, kind: str) -> list[str]:
        plural = {_SESSION: "sessions", _SHARED: "shared entities"}
        return [
            f"{count:,} {unit if count == 1 else plural[unit]}: {sentence}"
            for (sentence, unit), count in sorted(self._counts[kind].items())
        ]
