"""Finding the cells that steps may write, and marking them: locked, unknown, or looked up."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.marks import WHOLE, Gap, Lock, call_digest
from statelatch_sidecar.domain.values import Path
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.expressions import RESULT_INPUTS
from statelatch_sidecar.policy.model import Action, EntityType, Step, Write
from statelatch_sidecar.policy.shapes import ShapeError
from statelatch_sidecar.policy.shapes.paths import cell_of, displaced


class WritePlace(NamedTuple):
    """A place that a write may change. A path that stops short of a key stands for every key."""

    entity: EntityType
    path: Path
    write: Write


def footprint(steps: Iterable[Step], scope: Scope) -> Iterator[WritePlace]:
    """Every place that the steps could write, whatever their missing inputs turn out to be."""
    for step in steps:
        for _ in _rounds(step, scope):
            with suppress(EvaluationError):
                if step.when and not step.when.volatile and not step.when.holds(scope):
                    continue
            for write in step.writes:
                yield from places_of(write, write.target.fixed_path(scope))


def places_of(write: Write, path: Path) -> list[WritePlace]:
    """The places that a write at a path changes: its own, and its rivals in a oneof."""
    entity = write.target.entity
    whole = [(name,) for name in entity.shape.by_json_name]
    paths = [path, *displaced(entity.shape, path)] if path else whole
    return [WritePlace(entity, each, write) for each in paths]


def take_locks(work: Workspace, steps: Iterable[Step]) -> tuple[Lock, ...]:
    edit = Edit(work.session.entities, work.policy)
    locks: dict[Lock, Lock] = {}
    for entity, path, write in footprint(steps, work):
        field, key = cell = cell_of(entity.shape, path)
        if (lock := Lock(entity.name, *cell)) not in locks:
            edit.update_mark(entity.name, cell, locks=edit.mark(entity.name, *cell).locks + 1)
            locks[lock] = lock
        if write.shifts_by_let and len(path) == len(write.target.parts):
            locks[lock] = Lock(entity.name, *cell, edit.value(entity.name, field, key) or 0)
    work.keep(edit)
    return tuple(locks.values())


def release_locks(work: Workspace, locks: Iterable[Lock]) -> None:
    edit = Edit(work.session.entities, work.policy)
    for lock in locks:
        count = edit.mark(lock.entity, lock.field, lock.key).locks
        edit.update_mark(lock.entity, (lock.field, lock.key), locks=max(count - 1, 0))
    work.keep(edit)


def add_gaps(
    edit: Edit, places: Iterable[WritePlace], source: str, scope: Scope, decision_id: str = ""
) -> list[str]:
    """Make some places unknown, and return the names of their fields."""
    names: dict[str, None] = {}
    call = call_digest(*scope.retry_of) if scope.retry_of else ""
    for entity, path, write in places:
        top, cell = entity.shape.by_json_name[path[0]], cell_of(entity.shape, path)
        if top.name in entity.once and path[0] in edit.meta(entity.name).field_versions:
            continue
        # No second call makes up for a count that the first has missed.
        version = edit.next_version(entity.name)
        gap = Gap(path, source, version, decision_id, "" if write.is_relative else call)
        gaps = edit.mark(entity.name, *cell).gaps
        gaps = tuple(
            g for g in gaps if (g.path, g.call, g.decision_id) != (path, gap.call, decision_id)
        )
        if len(gaps) >= limits.GAPS:
            gaps, gap = (), Gap(path[: 1 + (cell[1] is not None)], source, version)
        edit.update_mark(entity.name, cell, gaps=(*gaps, gap))
        names[f"{entity.name}.{top.name}"] = None
    return list(names)


def leave_gaps(
    work: Workspace, steps: Iterable[Step], source: str, decision_id: str = ""
) -> list[str]:
    """Make what the steps would have written unknown, and return the names of those fields."""
    edit = Edit(work.session.entities, work.policy)
    names = add_gaps(edit, footprint(steps, work), source, work, decision_id)
    work.keep(edit)
    return names


def close_gaps(
    edit: Edit, places: Iterable[WritePlace], closes: Callable[[str, Gap], bool]
) -> None:
    """Close the gaps in some places that pass a test, which is also told the entity's name."""
    for entity, path, _ in places:
        cell = cell_of(entity.shape, path)
        left = (gap for gap in edit.mark(entity.name, *cell).gaps if not closes(entity.name, gap))
        edit.update_mark(entity.name, cell, gaps=tuple(left))


def note_looked_up(edit: Edit, action: Action, scope: Scope) -> None:
    """Mark the cells as supplied that a lookup's result has left empty, such as a flag not raised.

    A step does not count if its `when` is false whatever the result.
    """
    blind = Scope(scope.session)
    blind.policy, blind.kept_lets = scope.policy, scope.kept_lets
    for step in action.plan.supplying:
        # A result that lists a map's entries also says which entries there are not.
        loop = step.for_each
        lists = loop is not None and bool(loop.over.inputs & RESULT_INPUTS)
        hidden = RESULT_INPUTS | ({loop.name} if loop and lists else set())
        with suppress(EvaluationError, ShapeError):
            for _ in scope.each(loop) if loop and not lists else (None,):
                blind.inputs = {n: value for n, value in scope.inputs.items() if n not in hidden}
                blind.forget_lets()
                with suppress(EvaluationError):
                    if step.when and not step.when.holds(blind):
                        continue
                for target in (write.target for write in step.writes):
                    path = target.fixed_path(blind) if lists else target.path(scope)
                    key = cell_of(target.entity.shape, path)[1] if path else None
                    for field in target.fields:
                        edit.note_supplied(target.entity, field, key, target.part or WHOLE)
                        edit.note_time(target.entity, field, key, "confirmed")


def _rounds(step: Step, scope: Scope) -> Iterator[None]:
    """Go round a step's loop. Where its elements cannot be known, go round once with none."""
    loop = step.for_each
    if loop and not loop.over.volatile:
        with suppress(EvaluationError):
            yield from scope.each(loop)
            return
    if loop:
        scope.inputs.pop(loop.name, None)
    yield
