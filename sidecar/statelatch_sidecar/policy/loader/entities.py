"""Loading entities: their types, how they are shared, and who may write their fields."""

from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.expressions import Expression, Variable, VariableKind
from statelatch_sidecar.policy.expressions.analysis import IDENTITY_FIELDS
from statelatch_sidecar.policy.expressions.namespace import Namespace
from statelatch_sidecar.policy.model import (
    ONCE,
    WRITER_WORDS,
    EntityType,
)
from statelatch_sidecar.policy.shapes import MessageShape
from statelatch_sidecar.policy.syntax import grammar
from statelatch_sidecar.policy.syntax.document import Node


def load_entities(node: Node, names: Namespace, writers: list[str]) -> dict[str, EntityType | None]:
    """Load the entities and add their names. An entity whose type is wrong is None."""
    entities: dict[str, EntityType | None] = {}
    before_entities = names.nested("")
    for name, entry in node.mapping().items():
        part = grammar.ENTITY.read(entry)
        shape = names.compiler.types.entity(part["type"])
        shared_by = _shared_by(part["shared_by"], before_entities)
        if not names.is_free(entry.key):
            continue
        names.variables[name] = Variable(name, VariableKind.ENTITY, shape.cel_type)
        entities[name] = None
        if isinstance(shape, MessageShape):
            entities[name] = EntityType(
                name, shape, shared_by, *_writers(part["writers"], shape, writers)
            )
    return entities


def _shared_by(node: Node, names: Namespace) -> Expression | None:
    if not node:
        return None
    key = names.expression(node, ())
    if not {field for _, field in key.reads} <= IDENTITY_FIELDS:
        node.fail("a key is fixed when a session opens; use its `id`, `subject` or `attributes`")
    elif key.type not in (cel_types.STRING, cel_types.DYN):
        node.fail(f"a key must be a string, but this is {key.type}")
    return key


def _writers(
    node: Node, shape: MessageShape, known: list[str]
) -> tuple[dict[str, tuple[str, ...]], frozenset[str]]:
    """Return who may write each field that is restricted, and the fields written only once."""
    writers, once = {}, set()
    for entry in node.mapping().values():
        field = entry.key.one_of(shape.fields, f"field of {shape.cel_type}")
        listed = [item.one_of([*known, *WRITER_WORDS], "writer") for item in entry.one_or_more()]
        if ONCE in listed:
            once.add(field)
        if listed != [ONCE]:
            writers[field] = tuple(writer for writer in listed if writer not in (ONCE, ""))
    return writers, frozenset(once)
