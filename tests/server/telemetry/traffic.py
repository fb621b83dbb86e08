"""A policy, and a known run of calls that gives every kind of telemetry."""

import contextlib
import re
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from statelatch.v1 import agent_service_pb2 as pb
from tests.runtime.backends.bank import execution
from tests.runtime.backends.fakes import HttpFake, Reply
from tests.server.calls import batch, opening, proposal, report
from tests.support.policies import write_policy
from tests.support.sidecars import STATELATCH, spawned

SECRET, INVENTED, WORDS = "pin-918273", "wire_everything", "the-models-own-words"
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACED = [("traceparent", f"00-{TRACE}-{PARENT}-01")]
PROSE = pb.ProposeRequest(session_id="s1", request_id="r", model_output=f"{WORDS} {SECRET}")
METRICS = ("--metrics-listen", "127.0.0.1:0")

PROTO = """
message Login { string pin = 1 [debug_redact = true]; }
message Receipt { bool paid = 1; }
"""
YAML = """
backends:
  bank: {address: $BANK, check: POST /check}
initial: open
states:
  open: {actions: [login, pay, ask, never, send]}
limits: {corrections: 1000, strikes: 1, agent: {trips: 1, window: 1h}}
actions:
  login: {lookup: true, params: t.Login}
  pay:
    lookup: true
    result: t.Receipt
    postconditions: [{name: paid, require: result.paid}]
  ask:
    guards: [{name: by_a_person, require: "false", else: review}]
  never:
    guards: [{name: refused, require: "false"}]
  send: {backend: bank, call: POST /send, params: json}
"""
# Of 10 proposals, 2 drift and 3 are violations. Of 4 successes, 1 fails its postcondition.
SCORE = 100 * 0.8 * 0.7 * 0.75


@contextlib.contextmanager
def running(folder, *arguments, command=STATELATCH, **env):
    with HttpFake().running() as bank:
        bank.usual = Reply({"passed": False})
        policy, env = write_policy(folder, YAML, PROTO), {"BANK": bank.address, **env}
        with spawned(policy, folder / "data", *arguments, env=env, command=command) as sidecar:
            yield sidecar


def converse(agent):
    """Gives the decisions by name. It leaves a review, a hold, and the agent paused."""
    for session_id in ("s1", "s2"):
        agent.OpenSession(opening(session_id, subject=WORDS))

    def propose(request):
        return agent.Propose(request, metadata=TRACED).decision

    made = {"login": propose(proposal("login", {"pin": SECRET}))}
    agent.Report(report(made["login"], SECRET))
    for paid in (True, True, False):
        agent.Report(report(propose(proposal("pay")), {"paid": paid}))
    members = batch(proposal(INVENTED), PROSE, proposal("pay", expected_fingerprint="old"))
    results = agent.Batch(members, metadata=TRACED).results
    made |= zip(("invented", "prose", "stale"), (r.propose.decision for r in results), strict=True)
    made["send"] = agent.Execute(execution("send"), metadata=TRACED).decision
    made["ask"] = propose(proposal("ask", session_id="s2"))
    made["never"] = propose(proposal("never"))
    return made


def metrics_address(sidecar):
    return re.search(r"metrics on http://(\S+)/metrics", sidecar.log.read_text())[1]


def scrape(sidecar):
    """Each series' value, by its name without the prefix and its labels' values."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{metrics_address(sidecar)}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return {
        (
            sample.name.removeprefix("statelatch_"),
            *(value for label, value in sorted(sample.labels.items()) if label != "ledger"),
        ): sample.value
        for family in families
        for sample in family.samples
    }
