"""What a reader of the ledger may see. Bodies are stored whole, and masked here.

The engine marks what is secret as it writes a record, so reading needs no policy. A view lists what
it shows: a new member of a body stays unseen until it is added here. Salts are never shown.
"""

from typing import Any

from msgspec import to_builtins

from statelatch_sidecar.domain.decision import Fact, Grant
from statelatch_sidecar.domain.entity import Change
from statelatch_sidecar.domain.record import Body
from statelatch_sidecar.domain.values import ALL_SECRET, REDACTED, Json, Secrets, masked

# The members of a command that hold a model's, a user's or a tool's own text.
_RAW = """action event params_json data_json fields_json model_output packed result_text error
    unknown risk_assessment"""


class View:
    """Turns the parts of a body into JSON values, with secrets masked unless `reveal` is set."""

    def __init__(self, *, reveal: bool = False) -> None:
        self._reveal = reveal

    def value(self, value: Json, secrets: Secrets) -> Json:
        return value if self._reveal else masked(value, secrets)

    def change(self, change: Change) -> dict[str, Json]:
        old, new = (change.zero if value is None else value for value in (change.old, change.new))
        return _present(
            entity=change.entity,
            shared_key=change.shared_key or None,
            field=change.field,
            key=self._whole(change.key, change.secret_key),
            old=old if change.old is None else self.value(old, change.secrets),
            new=new if change.new is None else self.value(new, change.secrets),
            version=change.version,
            cause=change.cause,
        )

    def body(self, body: Body) -> dict[str, Json]:
        review = body.review and {
            "expire_us": body.review.expire_us,
            "facts": list(map(self.fact, body.review.facts)),
            "lets": list(map(self.fact, body.review.lets)),
            **_present(summary="".join(body.review.summary) or None),
            **_present(
                approvers=to_builtins(body.review.approvers) or None,
                version=body.review.version if body.review.version > 1 else None,
                unseen=to_builtins(body.review.unseen) or None,
            ),
        }
        return _present(
            command=self._command(body),
            message=body.message or None,
            policy=to_builtins(body.policy),
            decision=self._decision(body),
            review=review,
            grant=body.grant and self._grant(body.grant),
            settlement=self._with_secrets(body.settlement, "result"),
            hold=to_builtins(body.hold),
            circuit=to_builtins(body.circuit),
            retention=to_builtins(body.retention),
            shared_versions=body.shared_versions or None,
            changes=list(map(self.change, shown_changes(body))) or None,
            labels=(body.status and body.status.labels) or None,
        )

    def fact(self, fact: Fact) -> dict[str, Json]:
        key = self._whole(fact.key, fact.secret_key)
        return {**_present(name=fact.name, key=key), "value": self.value(fact.value, fact.secrets)}

    def _command(self, body: Body) -> Json:
        command = to_builtins(body.command)
        if command:
            command.pop("salt", None)
            if body.withhold and not self._reveal:
                command.update((name, REDACTED) for name in _RAW.split() if name in command)
        return command

    def _decision(self, body: Body) -> Json:
        shown = self._with_secrets(body.decision, "params")
        if shown and "risk_assessment" in shown:
            # The model's own words, like its raw output.
            shown["risk_assessment"] = self._whole(shown["risk_assessment"], body.withhold)
        return shown

    def _grant(self, grant: Grant) -> dict[str, Json]:
        reservations = [
            {
                "entity": reservation.entity,
                "path": self._whole(list(reservation.path), reservation.secret),
                "amount": self._whole(reservation.amount, reservation.secret),
            }
            for reservation in grant.reservations
        ]
        return _present(
            policy_version=grant.policy_version,
            expire_us=grant.expire_us,
            backend=grant.backend or None,
            lets=list(map(self.fact, grant.lets)) or None,
            reservations=reservations or None,
        )

    def _with_secrets(self, holder: Any, member: str) -> Json:
        shown = to_builtins(holder)
        if shown and shown.pop("secrets", None) and member in shown:
            shown[member] = self.value(shown[member], holder.secrets)
        return shown

    def _whole(self, value: Json, secret: bool) -> Json:
        return self.value(value, ALL_SECRET if secret else ())


def shown_changes(body: Body) -> list[Change]:
    """A body's changes, less those to the engine's own entities."""
    return [change for change in body.changes if not change.entity.startswith("_")]


def _present(**members: Json) -> dict[str, Json]:
    return {name: value for name, value in members.items() if value is not None}
