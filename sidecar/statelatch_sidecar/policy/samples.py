"""The JSON of a call, for a model to fill in. It comes from the policy, never from a session."""

from statelatch_sidecar.domain.values import Json, json_text
from statelatch_sidecar.policy.model import RISK_ASSESSMENT, Action
from statelatch_sidecar.policy.shapes import ListShape, MapShape, MessageShape, Shape, Untyped
from statelatch_sidecar.policy.shapes.scalars import Enumeration, Wrapper


def sample_call(action: Action) -> str:
    """Return a call of the action: its first example, or else one with placeholders."""
    # An author's example may hold a real code or key.
    secret = action.params.secrets or "params" in action.secret_inputs
    shown = action.examples and not secret
    params = action.examples[0] if shown else _placeholder(action.params, "params", ())
    call = {"action": action.name, "params": params}
    if action.high_risk:
        call[RISK_ASSESSMENT] = "<what could go wrong>"
    return json_text(call)


def _placeholder(shape: Shape, name: str, outer: tuple[Shape, ...]) -> Json:
    """Return a value to fill in. `outer` has the messages around it, to end a recursion."""
    match shape:
        case MessageShape() if shape not in outer:
            members: dict[str, Json] = {}
            for key, field in shape.by_json_name.items():
                first_of_oneof = field.rivals and not members.keys() & field.rivals
                if field.required or first_of_oneof or isinstance(field.shape, ListShape):
                    members[key] = _placeholder(field.shape, key, (*outer, shape))
            return members
        case MessageShape() | MapShape() | Untyped():
            return {}
        case ListShape():
            return [] if shape.element in outer else [_placeholder(shape.element, name, outer)]
        case Wrapper():
            return _placeholder(shape.inner, name, outer)
        case Enumeration():
            return f"<{'|'.join(shape.numbers)}>"
    return f"<{name}>" if shape.zero in ("", None) else shape.zero
