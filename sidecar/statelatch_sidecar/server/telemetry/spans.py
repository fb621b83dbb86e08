"""A span for each decision, under that of the call which asked for it.

Its attributes are names from the policy, ids from the host and salted digests: never content.
"""

from collections.abc import Sequence

from opentelemetry.trace import TracerProvider, get_current_span

from statelatch_sidecar.domain.commands import Claim, Command, Propose, SendEvent
from statelatch_sidecar.domain.decision import Decision, Reason, Verdict
from statelatch_sidecar.domain.record import Kind, Record
from statelatch_sidecar.engine import Result
from statelatch_sidecar.runtime.commit_batch import Answer

# The stages in their order, each with the reasons for which it stops a proposal.
STAGES = {
    "session": (
        Reason.EXECUTE_REQUIRED,
        Reason.NO_BACKEND,
        Reason.AGENT_PAUSED,
        Reason.SESSION_HELD,
        Reason.SESSION_FINISHED,
        Reason.BUSY,
        Reason.STALE_STATE,
    ),
    "parse": (Reason.MALFORMED_OUTPUT, Reason.FREE_TEXT),
    "whitelist": (Reason.UNKNOWN_ACTION, Reason.ACTION_NOT_ALLOWED),
    "params": (Reason.INVALID_PARAMS,),
    "needs": (Reason.MISSING_FACT,),
    "guards": (Reason.GUARD_FAILED, Reason.GUARD_ERROR),
}
_Attributes = dict[str, str | bool | float | list[str]]


class DecisionSpans:
    """The runtime's observer that adds a span for each decision of a sampled call."""

    def __init__(self, provider: TracerProvider) -> None:
        self._tracer = provider.get_tracer("statelatch")

    def committed(self, records: Sequence[Record]) -> None:
        """Do nothing: a record alone has no caller, and so no trace to join."""

    def answered(
        self, commands: Sequence[Command], answers: Sequence[Answer], start_ns: int, took_ns: int
    ) -> None:
        if not get_current_span().get_span_context().trace_flags.sampled:
            return
        for command, answer in zip(commands, answers, strict=True):
            if isinstance(command, Propose | Claim | SendEvent) and isinstance(answer, Result):
                own = {**_attributes(command, answer), "latency_ms": took_ns / 1e6}
                named = {f"statelatch.{name}": value for name, value in own.items()}
                span = self._tracer.start_span(
                    "statelatch.decision", attributes=named, start_time=start_ns
                )
                span.end(start_ns + took_ns)


def _attributes(command: Propose | Claim | SendEvent, reply: Result) -> _Attributes:
    assert reply.decision_state
    decision = reply.decision_state.decision
    waiting = decision.verdict is Verdict.REVIEW and not reply.decision_state.approved
    found: _Attributes = {
        "decision_id": command.decision_id,
        "session_id": reply.decision_state.session_id,
        "policy_version": reply.session.policy.version,
        "state": decision.state,
        "fingerprint": decision.fingerprint,
        "action": decision.action,
        "verdict": decision.verdict.value,
        "reason": str(decision.reason or ""),
        "rules": sorted({finding.rule for finding in decision.findings}),
        "shadow_verdict": decision.shadow.verdict.value if decision.shadow else "",
        "person_needed": waiting or decision.held or decision.reason is Reason.AGENT_PAUSED,
        "duplicate": reply.duplicate,
        "validate_only": isinstance(command, Propose) and command.validate_only,
    }
    for record in reply.records:
        if record.header.kind is Kind.DECISION:
            # The body holds the model's output, and its digest is salted.
            found |= {"output_digest": record.header.body_digest}
    if isinstance(command, Propose) and not reply.duplicate:
        found |= _stages(decision)
    return {name: value for name, value in found.items() if value != ""}


def _stages(decision: Decision) -> _Attributes:
    """Return each stage's result. In shadow mode, those are the results under enforcement."""
    ruled = decision.shadow or decision
    results: _Attributes = {}
    result = "passed"
    for stage, reasons in STAGES.items():
        results[f"stage.{stage}"] = result
        if ruled.reason in reasons:
            results[f"stage.{stage}"] = "review" if ruled.verdict is Verdict.REVIEW else "failed"
            result = "skipped"
    return results
