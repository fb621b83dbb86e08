"""Reserving amounts for a grant, and returning them if it fails.

An amount is returned only while the number includes it. A write that *shifts* the number, as
`spent + 5` does, carries the amount along. Any other write leaves a `Reset` on the cell.
"""

import math
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from statelatch_sidecar.domain.decision import Grant, Reservation
from statelatch_sidecar.domain.marks import Lock, covers
from statelatch_sidecar.domain.values import Json, Path, exact_sum
from statelatch_sidecar.engine.edit import Edit, WriteError
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.model import Action, Write
from statelatch_sidecar.policy.shapes import ShapeError
from statelatch_sidecar.policy.shapes.paths import cell_of, number_at

# What `reserve` raises.
RESERVE_ERRORS = (EvaluationError, ShapeError, WriteError, ValueError)


def reserve(action: Action, scope: Scope) -> tuple[Edit, tuple[Reservation, ...]]:
    """The edit that would take an action's reservations. The scope does not see the edit."""
    edit, taken = Edit(scope.session.entities, scope.policy), []
    for write in action.reserve:
        target, amount = write.target, write.json(scope)
        if amount is None or amount < 0:
            raise WriteError(f"the amount for `{target.text}` is negative or missing")
        entity, path = target.entity, target.path(scope)
        if scope.heeds_locks and entity.name in edit.marked:
            scope.require_known(target.site, cell_of(entity.shape, path)[1])
        edit.add(entity, path, amount, f"{action.name}.reserve")
        version = edit.metas[entity.name].version
        taken.append(Reservation(entity.name, path, amount, target.secret, version))
    edit.check()
    return edit, tuple(taken)


def end_reservations(work: Workspace, grant: Grant, decision_id: str, *, give_back: bool) -> None:
    """End a grant's reservations. A return only undoes a write, so no field rule refuses it."""
    # Only format 1, whose versions are 0, lists reservations in the entity's metadata.
    if not give_back and grant.reservations[0].version:
        return
    edit = Edit(work.session.entities, work.policy)
    for reservation in grant.reservations:
        entity, path = work.policy.entities[reservation.entity], reservation.path
        meta, (field, key) = work.session.entities.meta(entity.name), cell_of(entity.shape, path)
        resets = (
            r for mark in edit.marks_over(entity.name, field, key, False) for r in mark.resets
        )
        stands = not any(covers(r.path, path) and r.version > reservation.version for r in resets)
        if not reservation.version:
            stands &= path in meta.reserved.get(decision_id, ())
            others = {
                other: paths for other, paths in meta.reserved.items() if other != decision_id
            }
            edit.update_meta(entity.name, reserved=others)
        if give_back and stands and reservation.amount:
            # An unsigned number may have been shifted below the amount.
            with suppress(ShapeError):
                edit.add(entity, path, -reservation.amount, f"{grant.action}.return")
    work.keep(edit)


def shifted_value(
    write: Write, path: Path, value: Json, scope: Scope, edit: Edit, locks: Iterable[Lock]
) -> Json:
    """Return the value to store for a write that shifts its number.

    Return None if the write replaces the number, or if the difference does not matter here.
    """
    name, (field, key) = write.target.entity.name, cell_of(write.target.entity.shape, path)
    cell = (name, field, key)
    bases = [lock.base for lock in locks if (lock.entity, lock.field, lock.key) == cell]
    base = bases[0] if bases else None
    if value is None or not (base is not None or edit.heeds_shifts(name, field)):
        return None
    inner = path[1 if key is None else 2 :]
    current = number_at(edit.value(*cell), inner)
    if _shifts(write, path, current, scope, keeps_lets=True):
        return value
    if base is None or not _shifts(write, path, current, scope, keeps_lets=False):
        return None
    # The value was made from the number as it was at the grant, so it lacks what has come since.
    return write.target.shape.json(exact_sum(value, exact_sum(current, -number_at(base, inner))))


def _shifts(write: Write, path: Path, current: float, scope: Scope, *, keeps_lets: bool) -> bool:
    """Whether a write would add the same amount to its number, to one more, and to zero."""
    added = []
    for number in (current, current + 1, 0):
        edit = Edit(scope.session.entities, scope.policy)
        trial = Scope(replace(scope.session, entities=edit))
        trial.policy, trial.inputs = scope.policy, scope.inputs
        trial.lets = dict(scope.kept_lets) if keeps_lets else {}
        with suppress(EvaluationError, ShapeError, TypeError):
            edit.add(write.target.entity, path, exact_sum(number, -current), "")
            added.append(write.json(trial) - number)
    # Doubles round, by as much as the number's last digit.
    slack = abs(current) * 1e-12 + 1e-12 if float in map(type, added) else 0
    return len(added) > 1 and all(math.fabs(other - added[0]) <= slack for other in added)
