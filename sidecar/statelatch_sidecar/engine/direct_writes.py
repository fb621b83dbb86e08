"""Writing fields directly, as the host or as an admin."""

from collections.abc import Iterable

from statelatch_sidecar.domain.commands import SetFields
from statelatch_sidecar.domain.decision import Verdict
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.values import REDACTED, Json, Path
from statelatch_sidecar.engine.edit import Edit, WriteError
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.formats.strict_json import JsonError, parse_json
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.model import ADMIN, HOST, EntityType, Policy
from statelatch_sidecar.policy.problems import listing, suggest
from statelatch_sidecar.policy.shapes import Validation
from statelatch_sidecar.policy.shapes.paths import cell_of


def entity_named(policy: Policy, name: str, shared_key: str) -> EntityType:
    entity = policy.entities.get(name)
    if entity is None:
        raise _invalid(f"there is no entity `{name}`; {suggest(name, policy.entities)}")
    if shared_key and entity.shared_by is None:
        raise _invalid(f"`{name}` is not shared; name its session instead of a key")
    return entity


def set_fields(work: Workspace, command: SetFields) -> None:
    policy = work.policy
    entity = entity_named(policy, command.entity, command.shared_key)
    if work.session.finished and not command.by_admin:
        raise CallError(Cause.CHANGE_REFUSED, "the session is finished")
    values = _values(entity, command, policy)
    # Writing one member of a oneof clears the others.
    names = [path[0] for path in values]
    for path, value in values.items():
        names += entity.shape.by_json_name[path[0]].rivals if value is not None else ()
    # An admin may correct what is unknown, since nothing else may be able to.
    if not all(command.by_admin and _has_gap(work, entity, path) for path in values):
        _check_writer(entity, names, ADMIN if command.by_admin else HOST)
    _check_versions(work, command, names)

    edit = Edit(work.session.entities, policy)
    try:
        for path, value in values.items():
            edit.set(entity, path, value, "CorrectEntity" if command.by_admin else "SetFields")
        edit.check()
    except (WriteError, EvaluationError) as error:
        raise CallError(Cause.CHANGE_REFUSED, str(error)) from None
    work.keep(edit)
    decision = work.decision(Verdict.ALLOW, None, message=command.comment)
    work.record(Kind.WRITE, command.decision_id, decision=decision, withhold=policy.has_secrets)


def _values(entity: EntityType, command: SetFields, policy: Policy) -> dict[Path, Json]:
    """By path, each new value as it is stored, or None to clear it."""
    text = command.fields_json
    try:
        given = parse_json(text)
    except JsonError as error:
        raise _invalid(f"`fields_json` is refused: {error}") from None
    if not isinstance(given, dict) or not given:
        raise _invalid("`fields_json` must be a JSON object with at least one field")
    shape, validation = entity.shape, Validation("fields", partial=True, guarded=policy.has_secrets)
    members = shape.read(given, "", validation)
    if validation.findings:
        raise _invalid(" ".join(finding.message for finding in validation.findings))
    if shape.secrets and f'"{REDACTED}"' in text:
        raise _invalid(f"a value is {REDACTED}, which would replace the secret that it stands for")
    stored = shape.stored(members)
    values: dict[Path, Json] = {}
    for name in given:
        if command.merge_maps and name in members and shape.by_json_name[name].is_map:
            values |= {(name, key): stored[name].get(key) for key in given[name]}
        else:
            values[name,] = stored[name] if name in members else None
    return values


def _has_gap(work: Workspace, entity: EntityType, path: Path) -> bool:
    is_map = entity.shape.by_json_name[path[0]].is_map
    found = work.session.entities.marks_over(entity.name, *cell_of(entity.shape, path), is_map)
    return any(mark.gaps for mark in found)


def _check_writer(entity: EntityType, json_names: Iterable[str], writer: str) -> None:
    for name in (entity.shape.by_json_name[json_name].name for json_name in json_names):
        if not entity.permits(writer, name):
            allowed = listing(entity.writers.get(name, (ADMIN, "steps"))) or "nobody"
            message = f"`{writer}` may not write {entity.name}.{name}; its writers are {allowed}"
            raise CallError(Cause.CHANGE_REFUSED, message)


def _check_versions(work: Workspace, command: SetFields, names: Iterable[str]) -> None:
    versions = work.session.entities.meta(command.entity).field_versions
    for name in names:
        current, expected = versions.get(name, 0), command.expected_versions.get(name, 0)
        if current != expected:
            message = f"{command.entity}.{name} is at version {current}, not {expected}"
            advice = "read it again, then write with that version"
            raise CallError(
                Cause.FIELD_CONFLICT, f"{message}; {advice}", field=name, version=str(current)
            )


def _invalid(message: str) -> CallError:
    return CallError(Cause.INVALID_REQUEST, message)
