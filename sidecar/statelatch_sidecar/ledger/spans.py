"""Loading a large shared entity by key, so that a call costs the same at any size.

Such an entity comes with its metadata and the fields that are not maps. A read of anything else
raises `SpanNotLoaded`, and whoever runs the read loads that span and reads again.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

import msgspec

from statelatch_sidecar.domain.entity import CELL_SOURCE, Entity, EntityMeta, Loaded, Span, put_cell
from statelatch_sidecar.domain.limits import KIB
from statelatch_sidecar.domain.marks import Cell, Mark
from statelatch_sidecar.domain.state import Key, State
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.ledger.rows import MARK, owner_of
from statelatch_sidecar.ledger.store import Damaged, Row, RowReader, damaged_row

# An entity within both of these is loaded whole, which saves a query for each new key.
WHOLE_BYTES, WHOLE_MARKS = 8 * KIB, 64
_RESTARTS = 4


def is_large(meta: EntityMeta) -> bool:
    """Whether an entity is loaded by key. One of format 1 is not, until its entries are counted."""
    has_many_entries = bool(meta.entry_counts) and meta.size_bytes > WHOLE_BYTES
    return has_many_entries or (bool(meta.shared_key) and meta.mark_count > WHOLE_MARKS)


async def load_large(reader: RowReader, metas: Collection[EntityMeta]) -> dict[Key, Entity]:
    """Return each entity with its fields that are not maps, and the marks on its whole fields."""
    entities = {_key(meta): Entity(meta, loaded=Loaded()) for meta in metas}
    spans = [
        Span(meta.name, meta.shared_key, field, is_cell=True)
        for meta in metas
        for field in meta.field_versions
    ]
    return await _with_spans(reader, entities, spans)


async def load_spans(reader: RowReader, state: State, spans: Collection[Span]) -> int:
    """Add spans to the entities that a state has in part. Return the bytes that were read.

    What the state has already stays, since it may be newer than the reader's rows.
    """
    entities = {key: state.get(key) for key in set(map(_key, spans))}
    before = sum(map(loaded_bytes, entities.values()))
    entities = await _with_spans(reader, entities, spans)
    for key, entity in entities.items():
        state.put(key, entity)
    return sum(map(loaded_bytes, entities.values())) - before


async def wanted_spans(
    reader: RowReader, reading: Callable[[], object], missing: Span, miss_count: int
) -> Collection[Span]:
    """Return what to load for a function that has raised `SpanNotLoaded` so many times.

    Starting a loop over many keys again for each key would take quadratic time. So after a few
    misses the function runs once on a thread, where it can wait for each cell that it reads.
    """
    if miss_count <= _RESTARTS or not missing.is_cell:
        return [missing]
    loop, found = asyncio.get_running_loop(), dict[Span, Entity]()

    def source(meta: EntityMeta, span: Span) -> Entity:
        if span not in found:
            loading = _with_spans(reader, {_key(meta): Entity(meta, loaded=Loaded())}, [span])
            [found[span]] = asyncio.run_coroutine_threadsafe(loading, loop).result().values()
        return found[span]

    def trial() -> None:
        CELL_SOURCE.set(source)
        # Whatever ends the trial, the function meets it again in its real run.
        with suppress(Exception):
            reading()

    await asyncio.to_thread(trial)
    return {missing, *found}


def loaded_bytes(entity: Entity) -> int:
    """Estimate how much of an entity's size is in memory."""
    if entity.loaded is None:
        return entity.meta.size_bytes
    counts = entity.meta.entry_counts
    in_memory = sum(len(entity.fields.get(field, ())) for field in counts)
    return entity.meta.size_bytes * (1 + in_memory) // (1 + sum(counts.values()))


async def _with_spans(
    reader: RowReader, entities: dict[Key, Entity], spans: Collection[Span]
) -> dict[Key, Entity]:
    names, rows, by_key = [], [], defaultdict(list)
    for span in spans:
        by_key[key := _key(span)].append(span)
        owner = owner_of(key)
        if span.is_cell:
            cell = [span.name, span.field, span.key]
            names += [(owner, json_text(cell)), (owner, json_text([*cell, MARK]))]
        else:
            start = [span.name] if span.field is None else [span.name, span.field]
            rows += await reader.rows_starting(owner, json_text(start)[:-1] + ",")
    by_owner = defaultdict(list)
    for row in [*rows, *(await reader.rows_at(names) if names else ())]:
        by_owner[row.owner].append(row)
    return {
        key: _with_rows(entity, by_key[key], by_owner[owner_of(key)])
        for key, entity in entities.items()
    }


def _with_rows(entity: Entity, spans: list[Span], rows: Iterable[Row]) -> Entity:
    """Return an entity with these spans loaded from their rows. Cells that it has already stay."""
    meta, loaded = entity.meta, entity.loaded
    if loaded is None:
        return entity
    fields, marks = dict(entity.fields), dict(entity.marks)
    for field in meta.entry_counts.keys() & fields.keys():
        fields[field] = dict(fields[field])
    for row in rows:
        try:
            _, field, key, *suffix = msgspec.json.decode(row.part)
            known = loaded.marks if suffix else loaded.values
            if field in loaded.fields or (field, key) in known:
                continue
            if suffix:
                marks[field, key] = msgspec.json.decode(row.value or b"", type=Mark)
            else:
                put_cell(fields, field, key, msgspec.json.decode(row.value or b""))
        except (ValueError, TypeError):
            raise damaged_row(row) from None

    cells: set[Cell] = {(span.field, span.key) for span in spans if span.field and span.is_cell}
    whole = {span.field for span in spans if not span.is_cell}
    for field, count in meta.entry_counts.items():
        # An entry that is lost would read as absent, and so as an id that nobody has used.
        if whole & {field, None} and len(fields.get(field, ())) != count:
            raise Damaged(f"the shared entity `{meta.name}` is damaged")
    if None in whole:
        return Entity(meta, fields, marks)
    more = Loaded(
        loaded.values | cells, loaded.marks | cells, loaded.fields.union(filter(None, whole))
    )
    return Entity(meta, fields, marks, more)


def _key(of: EntityMeta | Span) -> Key:
    return ("shared", of.name, of.shared_key)
