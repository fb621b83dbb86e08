"""Finding the cells that steps may write, and marking them: locked, unknown, or looked up."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.marks import Gap, Lock
from statelatch_sidecar.domain.values import Json, Path, canonical
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.model import Action, EntityType, Step, Target
from statelatch_sidecar.policy.paths import cell_of, displaced
from statelatch_sidecar.policy.plans import RESULT_INPUTS
from statelatch_sidecar.policy.shapes import ShapeError


class Place(NamedTuple):
    """A place that a step may write."""

    entity: EntityType
    path: Path
    # The path stops short at a key that cannot be computed, and so stands for every key.
    widened: bool = False


def footprint(steps: Iterable[Step], scope: Scope) -> Iterator[Place]:
    """Every place that the steps could write, whatever their missing inputs turn out to be."""
    for step in steps:
        for _ in _rounds(step, scope):
            with suppress(EvaluationError):
                if step.when and not step.when.volatile and not step.when.holds(scope):
                    continue
            for write in step.writes:
                yield from _places(write.target, scope)


def locks_for(steps: Iterable[Step], scope: Scope) -> tuple[Lock, ...]:
    places = footprint(steps, scope)
    return tuple({Lock(p.entity.name, *cell_of(p.entity.shape, p.path)): None for p in places})


def count_locks(work: Workspace, locks: Iterable[Lock], change: int) -> None:
    """Take locks with a `change` of 1, or release them with -1."""
    edit = Edit(work.session.entities, work.policy)
    for lock in locks:
        count = edit.mark(lock.entity, lock.field, lock.key).locks + change
        edit.remark(lock.entity, (lock.field, lock.key), locks=max(count, 0))
    work.keep(edit)


def leave_gaps(
    work: Workspace, steps: Iterable[Step], source: str, call: str = "", decision_id: str = ""
) -> list[str]:
    """Make what the steps would have written unknown, and return the names of those fields."""
    edit = Edit(work.session.entities, work.policy)
    names: dict[str, None] = {}
    for entity, path, widened in footprint(steps, work):
        top = entity.shape.by_json_name[path[0]]
        if top.name not in entity.once or path[0] not in edit.head(entity.name).field_versions:
            version = edit.next_version(entity.name)
            add_gap(edit, entity, Gap(path, source, version, decision_id, call if widened else ""))
            names[f"{entity.name}.{top.name}"] = None
    work.keep(edit)
    return list(names)


def add_gap(edit: Edit, entity: EntityType, gap: Gap) -> None:
    cell = cell_of(entity.shape, gap.path)
    same = (gap.path, gap.call, gap.decision_id)
    gaps = [
        g for g in edit.mark(entity.name, *cell).gaps if (g.path, g.call, g.decision_id) != same
    ]
    if len(gaps) >= limits.GAPS:
        gaps, gap = [], Gap(gap.path[: 1 + (cell[1] is not None)], gap.source, gap.version)
    edit.remark(entity.name, cell, gaps=(*gaps, gap))


def lift_gaps(work: Workspace, steps: Iterable[Step], decision_id: str) -> None:
    """Take back the gaps that a grant left while its outcome was unknown."""
    edit = Edit(work.session.entities, work.policy)
    for entity, path, _ in footprint(steps, work):
        cell = cell_of(entity.shape, path)
        gaps = edit.mark(entity.name, *cell).gaps
        edit.remark(entity.name, cell, gaps=tuple(g for g in gaps if g.decision_id != decision_id))
    work.keep(edit)


def call_digest(name: str, params: Json) -> str:
    """What a gap keeps of the call that left it."""
    return sha256(canonical([name, params])).hexdigest()[:16]


def close_widened_gaps(edit: Edit, steps: Iterable[Step], name: str, params: Json) -> None:
    """Close the widened gaps that the same call left earlier. Its steps have now found the keys."""
    places = {
        (write.target.entity.name, field.json_name): None
        for step in steps
        for write in step.writes
        for field in write.target.fields
    }
    for entity, field in places:
        keys = edit.written.get(entity, {}).get(field, set()) - {None}
        for key in (None, *sorted(map(str, keys))) if entity in edit.marked else ():
            if gaps := edit.mark(entity, field, key).gaps:
                call = call_digest(name, params)
                left = (g for g in gaps if g.call != call or not edit.is_since(entity, g.version))
                edit.remark(entity, (field, key), gaps=tuple(left))


def note_looked_up(edit: Edit, action: Action, scope: Scope) -> None:
    """Mark the cells that a lookup supplies as written, even those that it has left empty."""
    for step in action.plan.supplying:
        # A result that lists a map's entries also says which entries there are not.
        loop = step.for_each
        lists = loop is not None and bool(loop.over.inputs & RESULT_INPUTS)
        with suppress(EvaluationError, ShapeError):
            for _ in scope.each(loop) if loop and not lists else (None,):
                for target in (write.target for write in step.writes):
                    path = () if lists else target.path(scope)
                    key = cell_of(target.entity.shape, path)[1] if path else None
                    for field in target.fields:
                        edit.note_written(target.entity.name, field, key)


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


def _places(target: Target, scope: Scope) -> Iterator[Place]:
    entity, path = target.entity, target.fixed_path(scope)
    if not path:
        yield from (Place(entity, (name,)) for name in entity.shape.by_json_name)
        return
    yield Place(entity, path, len(path) < len(target.parts))
    yield from (Place(entity, rival) for rival in displaced(entity.shape, path))
