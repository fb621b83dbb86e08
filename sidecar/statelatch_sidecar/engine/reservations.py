"""Reserving amounts for a grant, and returning them if it fails.

The open reservations on one number form a pool. An amount is returned only while its pool lasts,
and a write that replaces the number ends the pool: the new number no longer includes the amount.
"""

from contextlib import suppress

from msgspec.structs import replace

from statelatch_sidecar.domain.decision import Grant, Reservation
from statelatch_sidecar.domain.marks import Pool, covers
from statelatch_sidecar.domain.values import Json, Path, exact_sum
from statelatch_sidecar.engine.edit import Edit, WriteError
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.model import Action, EntityType, Write
from statelatch_sidecar.policy.paths import cell_of, number_at
from statelatch_sidecar.policy.shapes import ShapeError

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
        pool = _pool(edit, entity, path) or Pool(path, edit.next_version(entity.name), 0, 0)
        _count(edit, entity, pool, 1, amount)
        taken.append(Reservation(entity.name, path, amount, target.secret, pool.version))
    edit.check()
    return edit, tuple(taken)


def end_reservations(work: Workspace, grant: Grant, *, give_back: bool) -> None:
    """A return only undoes a write, so no field rule can refuse it."""
    edit = Edit(work.session.entities, work.policy)
    for reservation in grant.reservations:
        entity, path = work.policy.entities[reservation.entity], reservation.path
        pool = _pool(edit, entity, path)
        if pool and pool.version == reservation.pool:
            _count(edit, entity, pool, -1, -reservation.amount)
            if give_back and reservation.amount:
                edit.add(entity, path, -reservation.amount, f"{grant.action}.return")
    work.keep(edit)


def pools_kept_by(write: Write, path: Path, value: Json, scope: Scope) -> list[Pool]:
    """The pools whose amounts a write carries over into its new number, as `spent + 5` does.

    The test is to compute the value again as if the pool had been returned.
    """
    session, entity, kept = scope.session, write.target.entity, []
    field, key = cell_of(entity.shape, path) if path else (None, None)
    for mark in session.entities.marks_over(entity.name, field, key, is_map=True):
        for pool in (pool for pool in mark.pools if covers(path, pool.path)):
            inner, total = pool.path[len(path) :], pool.total or 1
            without = Edit(session.entities, scope.policy)
            scope.session = replace(session, entities=without)
            scope.forget_lets()
            with suppress(EvaluationError, ShapeError):
                without.add(entity, pool.path, -total, "")
                other = number_at(write.json(scope), inner)
                if exact_sum(other, total) == number_at(value, inner):
                    kept.append(pool)
            scope.session = session
            scope.forget_lets()
    return kept


def _pool(edit: Edit, entity: EntityType, path: Path) -> Pool | None:
    pools = edit.mark(entity.name, *cell_of(entity.shape, path)).pools
    return next((pool for pool in pools if pool.path == path), None)


def _count(edit: Edit, entity: EntityType, pool: Pool, count: int, amount: float) -> None:
    cell = cell_of(entity.shape, pool.path)
    pools = [other for other in edit.mark(entity.name, *cell).pools if other.path != pool.path]
    if pool.count + count:
        pools.append(replace(pool, count=pool.count + count, total=exact_sum(pool.total, amount)))
    edit.remark(entity.name, cell, pools=tuple(pools))
