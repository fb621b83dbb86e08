"""A backend's circuit breaker.

    closed     ── so many failures in a row ──▶  open
    open       ── a call after the cool-off ──▶  half open, with that call as its probe
    half open  ── the probe works, or fails ──▶  closed, or open

It is part of the state, so it survives a restart and its changes can be derived again.
"""

from msgspec.structs import replace

from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import Circuit, CircuitChange, CircuitState
from statelatch_sidecar.engine.draft import Draft
from statelatch_sidecar.policy.model import Backend

_CLOSED = Circuit()
_WHY = {
    CircuitState.OPEN: "opened: calls to it fail at once",
    CircuitState.HALF_OPEN: "is half open: one call will try it",
    CircuitState.CLOSED: "closed: it works again",
}


def is_blocked(draft: Draft, backend: Backend) -> bool:
    circuit = draft.agent.circuits.get(backend.name, _CLOSED)
    return circuit.state is not CircuitState.CLOSED and draft.now_us < circuit.until_us


def let_through(draft: Draft, backend: Backend, decision_id: str, expire_us: int) -> None:
    """If the probe is lost, another may go when its time is up."""
    circuit = draft.agent.circuits.get(backend.name, _CLOSED)
    if circuit.state is not CircuitState.CLOSED:
        _put(
            draft,
            backend,
            Circuit(CircuitState.HALF_OPEN, circuit.failures, expire_us, decision_id),
        )


def observe(draft: Draft, backend: Backend, decision_id: str, healthy: bool | None) -> None:
    circuit = draft.agent.circuits.get(backend.name, _CLOSED)
    closed = circuit.state is CircuitState.CLOSED
    # A call from before the circuit opened is no news.
    if not closed and circuit.probe != decision_id:
        return
    failures = circuit.failures + 1
    if healthy is None:
        _put(
            draft, backend, circuit if closed else replace(circuit, until_us=draft.now_us, probe="")
        )
    elif healthy:
        _put(draft, backend, _CLOSED)
    elif closed and failures < backend.failures:
        _put(draft, backend, Circuit(failures=failures))
    else:
        _put(
            draft, backend, Circuit(CircuitState.OPEN, failures, draft.now_us + backend.cool_off_us)
        )


def _put(draft: Draft, backend: Backend, circuit: Circuit) -> None:
    before = draft.agent.circuits.get(backend.name, _CLOSED)
    if circuit == before:
        return
    circuits = {**draft.agent.circuits, backend.name: circuit}
    kept = {name: other for name, other in circuits.items() if other != _CLOSED}
    draft.set(agent=replace(draft.agent, circuits=kept))
    if circuit.state is not before.state:
        message = f"The circuit of `{backend.name}` {_WHY[circuit.state]}."
        draft.notice(Kind.CIRCUIT, message, circuit=CircuitChange(backend.name, circuit.state))
        if before.state is CircuitState.CLOSED:
            draft.alert(message)
