"""A backend's circuit breaker.

    closed     ── so many failures in a row ──▶  open
    open       ── a call after the cool-off ──▶  half open, with that call as its probe
    half open  ── the probe works, or fails ──▶  closed, or open

It is part of the state, so it survives a restart and its changes can be derived again.
"""

from msgspec.structs import replace

from statelatch_sidecar.domain.decision import Reason, Verdict
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import Circuit, CircuitChange, CircuitState
from statelatch_sidecar.engine.ruling import Proposal, Ruling, denial
from statelatch_sidecar.engine.view import SessionView
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.model import Backend

_CLOSED = Circuit()
_WHY = {
    CircuitState.OPEN: "opened: calls to it fail at once",
    CircuitState.HALF_OPEN: "is half open: one call will try it",
    CircuitState.CLOSED: "closed: it works again",
}


def apply_circuit(work: Workspace, proposal: Proposal, ruling: Ruling) -> Ruling:
    action = proposal.call.action
    binding = action.binding if action and proposal.command.execute else None
    if binding is None or binding.fallback_us or ruling.verdict is not Verdict.ALLOW:
        return ruling
    if not is_blocked(work.session, binding.backend):
        return ruling
    if proposal.approval:
        message = "the backend's circuit is open; the approval stands, so try again later"
        raise CallError(Cause.BACKEND_UNAVAILABLE, message)
    message = f"The service behind `{proposal.call.name}` is unavailable."
    next_step = "Nothing was done. Tell the user, or try again later."
    return denial(Reason.BACKEND_UNAVAILABLE, "backend", message, next_step)


def is_blocked(session: SessionView, backend: Backend) -> bool:
    circuit = session.agent.circuits.get(backend.name, _CLOSED)
    return circuit.state is not CircuitState.CLOSED and session.now_us < circuit.until_us


def let_through(work: Workspace, backend: Backend, decision_id: str, expire_us: int) -> None:
    """Make a call the probe, unless the circuit is closed. Another may go when it times out."""
    circuit = work.session.agent.circuits.get(backend.name, _CLOSED)
    if circuit.state is not CircuitState.CLOSED:
        probing = Circuit(CircuitState.HALF_OPEN, circuit.failures, expire_us, decision_id)
        _put(work, backend, probing)


def observe(work: Workspace, backend: Backend, decision_id: str, healthy: bool | None) -> None:
    """Move a circuit on by the end of a call. A `healthy` of None says nothing of the backend."""
    circuit, now_us = work.session.agent.circuits.get(backend.name, _CLOSED), work.session.now_us
    closed, failures = circuit.state is CircuitState.CLOSED, circuit.failures + 1
    # A call from before the circuit opened is no news.
    if not closed and circuit.probe != decision_id:
        return
    if healthy is None:
        _put(work, backend, circuit if closed else replace(circuit, until_us=now_us, probe=""))
    elif healthy:
        _put(work, backend, _CLOSED)
    elif closed and failures < backend.failures:
        _put(work, backend, Circuit(failures=failures))
    else:
        _put(work, backend, Circuit(CircuitState.OPEN, failures, now_us + backend.cool_off_us))


def _put(work: Workspace, backend: Backend, circuit: Circuit) -> None:
    before = work.session.agent.circuits.get(backend.name, _CLOSED)
    if circuit == before:
        return
    circuits = {**work.session.agent.circuits, backend.name: circuit}
    kept = {name: other for name, other in circuits.items() if other != _CLOSED}
    work.set(agent=replace(work.session.agent, circuits=kept))
    if circuit.state is not before.state:
        message = f"The circuit of `{backend.name}` {_WHY[circuit.state]}."
        work.notice(Kind.CIRCUIT, message, circuit=CircuitChange(backend.name, circuit.state))
        if before.state is CircuitState.CLOSED:
            work.notice(Kind.ALERT, message)
