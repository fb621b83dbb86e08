"""Everything that can happen to a session next. It may list too much, and never too little.

An enforced write is *pending* from its grant to its outcome, and blocks other writes and moves.
Lookups, and actions in shadow mode, *float*: once granted they may settle at any time, any number
of times. A model can always get its session held, so a person can always take an exit.
A person can also remove a label at any time.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import product
from typing import NamedTuple

from statelatch_sidecar.authoring.model_check.knowledge import (
    LABELS,
    SUCCESSES,
    UNKNOWN,
    Knowledge,
    Tracked,
    Values,
)
from statelatch_sidecar.domain.commands import USER_MESSAGE
from statelatch_sidecar.domain.decision import Effect
from statelatch_sidecar.policy.expressions import Expression
from statelatch_sidecar.policy.model import Action, Rule, Step, Write
from statelatch_sidecar.policy.problems import listing


class Configuration(NamedTuple):
    """A session as the search sees it: its state, its tracked values and its open grants."""

    state: str
    values: Values
    pending: str = ""
    floating: frozenset[str] = frozenset()


class Doubt(NamedTuple):
    """A condition that a move needs, and that could not be decided."""

    what: str
    condition: Expression | None = None


class Move(NamedTuple):
    """One thing that can happen to a session, and the configuration that it leads to."""

    to: Configuration
    text: str
    granted: str = ""
    # The action that succeeded, or the event that arrived.
    happened: str = ""
    doubts: tuple[Doubt, ...] = ()
    by_person: bool = False
    # Whether the grant needs an approval. If it might not, there is a second move without one.
    reviewed: bool = False


class _Run(NamedTuple):
    """Where a list of steps has led so far."""

    state: str
    values: Values
    doubts: tuple[Doubt, ...] = ()


class Moves:
    """The moves that a policy allows from any configuration."""

    def __init__(
        self,
        knowledge: Knowledge,
        watched: Collection[str],
        granted: Collection[str] = (),
        *,
        shadow: bool = True,
        tell_reviews: bool = False,
    ) -> None:
        """An action or event that changes nothing tracked has no moves, with two exceptions.

        The `watched` actions and events have all their moves, and the `granted` actions have at
        least their grants. With `tell_reviews`, such a grant that needs no review is a move of its
        own. Without `shadow`, the policy is taken as enforced.
        """
        self._knowledge, self._policy, self._shadow = knowledge, knowledge.policy, shadow
        self._reviews_told = granted if tell_reviews else ()
        self._labels = {t.name: p for t, p in knowledge.index.items() if t.entity == LABELS}
        policy = self._policy
        labelling = (n for n, a in policy.actions.items() if a.labels.keys() & self._labels.keys())
        grants_matter = {*granted, *labelling}
        self._actions = {
            n: a
            for n, a in policy.actions.items()
            if self._matters(a) or n in watched or n in grants_matter
        }
        self._events = [
            e for n, e in policy.events.items() if self._changes(e.steps) or n in watched
        ]
        # The floating actions for which it matters whether they have been granted yet.
        self._marked = {
            n
            for n, a in self._actions.items()
            if n in watched or self._affects_values(a) or (n in granted and self._matters(a))
        }
        self._shadowed = [
            a
            for n, a in self._actions.items()
            if (n in self._marked or n in grants_matter) and self._is_shadowed(a)
        ]

    def start(self) -> Configuration:
        return Configuration(self._policy.initial, self._knowledge.initial)

    def after(self, here: Configuration) -> Iterator[Move]:
        """Every move that can come next."""
        yield from self.settlements(here)
        for shadowed in self._shadowed:
            yield from self._grants(
                here, shadowed, (), "shadow mode lets `{}` through", floats=True
            )
        for label, position in self._labels.items():
            if here.values[position]:
                to = here._replace(values=_with(here.values, [(position, False)]))
                yield Move(to, f"a person removes the label `{label}`", by_person=True)
        if self._policy.state(here.state).final:
            return
        for name in self._policy.state(here.state).actions:
            action = self._actions.get(name)
            enforced = action and (action.mode.enforce_percent or not self._shadow)
            if action and enforced and (action.lookup or not here.pending):
                yield from self._enforced_grants(here, action)
        yield from self._event_moves(here)
        for state in () if here.pending else self._policy.exits:
            text = "the session is held, and a person releases it"
            yield Move(here._replace(state=state), text, by_person=True)

    def settlements(self, here: Configuration) -> Iterator[Move]:
        """Every way in which an open grant can end."""
        # Any other action in shadow mode matters only where it can move the session.
        permitted = self._policy.state(here.state).actions
        moving = (
            n
            for n in permitted
            if n in self._actions and n not in self._marked and self._is_shadowed(self._actions[n])
        )
        if here.pending:
            yield from self._settlements(here, self._actions[here.pending], floats=False)
        for name in (*sorted(here.floating), *moving):
            yield from self._settlements(here, self._actions[name], floats=True)

    def may_float(self, name: str) -> bool:
        """Whether several grants of the action can be open at once."""
        return self._actions[name].lookup or self._is_shadowed(self._actions[name])

    def _is_shadowed(self, action: Action) -> bool:
        return self._shadow and action.mode.shadows_some

    def _enforced_grants(self, here: Configuration, action: Action) -> Iterator[Move]:
        if (doubts := self._conditions(action, here, approved=True)) is None:
            return
        is_told, floats = action.name in self._reviews_told, action.lookup
        unaided = self._conditions(action, here, approved=False) if is_told else None
        if unaided is not None:
            yield from self._grants(
                here, action, unaided, "`{}` is granted with no review", floats=floats
            )
        if unaided != doubts:
            for move in self._grants(here, action, doubts, "`{}` is granted", floats=floats):
                yield move._replace(reviewed=is_told)

    def _grants(
        self,
        here: Configuration,
        action: Action,
        doubts: tuple[Doubt, ...],
        text: str,
        *,
        floats: bool,
    ) -> Iterator[Move]:
        """A grant's move, for each set of labels that it may bring."""
        reserved = (
            p for write in action.reserve for p, _ in self._knowledge.written(write.target, None)
        )
        to = here._replace(
            values=_with(here.values, ((position, UNKNOWN) for position in reserved))
        )
        if not floats:
            to = to._replace(pending=action.name)
        elif action.name in self._marked:
            to = to._replace(floating=to.floating | {action.name})
        for brought, more in self._labellings(here, action):
            values = _with(to.values, ((self._labels[label], True) for label in brought))
            told = text.format(action.name) + (f", bringing {listing(brought)}" if brought else "")
            yield Move(to._replace(values=values), told, action.name, doubts=doubts + more)

    def _labellings(
        self, here: Configuration, action: Action
    ) -> Iterator[tuple[list[str], tuple[Doubt, ...]]]:
        """Each set of tracked labels that a grant may add, with the doubts that it leans on."""
        options, doubts = [], []
        for label, condition in action.labels.items():
            if label in self._labels and not here.values[self._labels[label]]:
                brings = self._knowledge.brings(condition, here.state, here.values)
                options.append((label, "") if brings is None else (label if brings else "",))
                if brings is None:
                    doubts.append(
                        Doubt(f"the condition of `{label}` in `{action.name}`", condition)
                    )
        return ((list(filter(None, chosen)), tuple(doubts)) for chosen in product(*options))

    def _conditions(
        self, action: Action, here: Configuration, *, approved: bool
    ) -> tuple[Doubt, ...] | None:
        """The action's undecided conditions, or None if one of them certainly refuses it."""
        doubts = [Doubt(f"the choices for `{choice.param}`") for choice in action.choices]
        rules = [("rule", rule) for rule in (*action.needs, *action.guards)]
        for kind, rule in rules + [("counter", counter.rule) for counter in action.counters]:
            if (refuses := self._refuses(rule, here, approved=approved)) is None:
                doubts += [Doubt(f"the {kind} `{rule.name}`", part) for part in rule.conditions]
            elif refuses:
                return None
        return tuple(doubts)

    def _refuses(self, rule: Rule, here: Configuration, *, approved: bool) -> bool | None:
        """Whether the rule keeps its action from a grant, or None if that may go either way."""
        if rule.effect is Effect.WARN or (self._shadow and rule.mode.shadows_some):
            return False
        waits = self._knowledge.waits(rule, here.state, here.values)
        if approved and rule.effect is Effect.REVIEW:
            # A person may approve what fails the rule, but not what it lacks a fact for.
            return waits
        met = self._is_met(rule, here)
        return True if waits or met is False else (met and waits)

    def _is_met(self, rule: Rule, here: Configuration) -> bool | None:
        """Whether the rule is met, or None if that may go either way."""
        applies = self._knowledge.decide(rule.when, here.state, here.values) if rule.when else True
        holds = self._knowledge.decide(rule.require, here.state, here.values)
        if applies is False or holds:
            return True
        return False if applies and holds is False and not rule.for_each else None

    def _settlements(self, here: Configuration, action: Action, *, floats: bool) -> Iterator[Move]:
        name = action.name
        after = here if floats else here._replace(pending="")
        supplied = _with(here.values, self._knowledge.looked_up(action, here.values))
        counted = here._replace(values=self._counted(supplied, name))
        may_move = not floats or name in self._policy.state(here.state).actions
        for verb, start, steps, happened in (
            ("succeeds", counted, action.on_success, name),
            ("fails", here, action.on_failure, ""),
        ):
            text = f"`{name}` {verb}"
            for run in self._runs(steps, start, action, may_move):
                to = after._replace(state=run.state, values=run.values)
                yield Move(to, text, happened=happened, doubts=run.doubts)
                # A person who settles an unknown outcome may name an exit in place of its goto.
                for state in self._policy.exits if not floats and run.state != here.state else ():
                    settled = f"a person settles that {text}, and takes an exit"
                    yield Move(
                        to._replace(state=state), settled, "", happened, run.doubts, by_person=True
                    )
            if floats and may_move:
                for run in self._runs(steps, start, action, may_move=False):
                    to = after._replace(values=run.values)
                    yield Move(to, text, happened=happened, doubts=run.doubts)
            if steps and (why := action.may_go_wrong(succeeded=bool(happened))):
                released = "" if floats else ", and a person releases the session"
                skipped = f"{text} but no step applies{released}"
                to = after._replace(values=start.values)
                yield Move(to, skipped, "", happened, (Doubt(why),), by_person=not floats)

    def _event_moves(self, here: Configuration) -> Iterator[Move]:
        for event in self._events:
            if event.states is None or here.state in event.states:
                runs = self._runs(event.steps, here, None, may_move=True)
                runs = [run for run in runs if run.state == here.state or not here.pending]
                if event.name == USER_MESSAGE:
                    runs += self._runs(event.steps, here, None, may_move=False)
                for run in runs:
                    to = here._replace(state=run.state, values=run.values)
                    text = f"the event `{event.name}` arrives"
                    yield Move(to, text, happened=event.name, doubts=run.doubts)

    def _runs(
        self, steps: Iterable[Step], start: Configuration, action: Action | None, may_move: bool
    ) -> list[_Run]:
        """Each way in which the steps can end."""
        runs = [_Run(start.state, start.values)]
        for step in (step for step in steps if self._changes([step])):
            following: dict[tuple[str, Values], _Run] = {}
            for run in runs:
                for next_run in self._step(step, run, action, may_move):
                    following.setdefault(next_run[:2], next_run)
            runs = list(following.values())
        return runs

    def _step(self, step: Step, run: _Run, action: Action | None, may_move: bool) -> Iterator[_Run]:
        applies = (
            self._knowledge.decide(step.when, run.state, run.values, action) if step.when else True
        )
        if applies is False:
            yield run
            return
        if applies is None or step.for_each:
            what = f"`when: {step.when.text}`" if step.when else "a `for_each`"
            run = run._replace(doubts=(*run.doubts, Doubt(f"{what} in {step.cause}", step.when)))
            yield run
        writes = [
            pair
            for write in step.writes
            for pair in self._knowledge.written(write.target, write.value)
        ]
        # A lookup's write is dropped when something newer has been written meanwhile.
        if action and action.lookup:
            writes = [(position, UNKNOWN) for position, _ in writes]
        state = step.goto if step.goto and may_move else run.state
        yield _Run(state, _with(run.values, writes), run.doubts)

    def _counted(self, values: Values, name: str) -> Values:
        position = self._knowledge.index.get(Tracked(SUCCESSES, name))
        if position is None:
            return values
        ceiling = self._knowledge.success_counts.ceiling(name)
        return _with(values, [(position, min(values[position] + 1, ceiling))])

    def _matters(self, action: Action) -> bool:
        return self._affects_values(action) or self._changes(action.on_success + action.on_failure)

    def _affects_values(self, action: Action) -> bool:
        counted = Tracked(SUCCESSES, action.name) in self._knowledge.index
        return counted or self._writes_tracked(action.writes)

    def _changes(self, steps: Iterable[Step]) -> bool:
        return any(step.goto or self._writes_tracked(step.writes) for step in steps)

    def _writes_tracked(self, writes: Iterable[Write]) -> bool:
        return any(any(self._knowledge.written(write.target, None)) for write in writes)


def _with(values: Values, writes: Iterable[tuple[int, object]]) -> Values:
    changed = dict(writes)
    if not changed:
        return values
    return tuple(changed.get(position, value) for position, value in enumerate(values))
