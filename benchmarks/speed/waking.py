"""What the same decision costs the engine alone, after the process has slept."""

import json
import time
from functools import partial

from benchmarks.servers import POLICY
from benchmarks.speed.client import Timing
from benchmarks.speed.rounds import Run, compare
from benchmarks.speed.shop import BUY, prices
from statelatch_sidecar.domain.commands import Open, Propose, SendEvent
from statelatch_sidecar.domain.decision import Verdict
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.engine import Policies, decide
from statelatch_sidecar.policy.loader import load_policy

_DECISIONS = 100


def waking(run: Run) -> None:
    policy, state = load_policy(POLICY, {}), State()
    policies = Policies(policy, {policy.version: policy})
    shown = SendEvent("s", "prices", "prices_shown", "prices", json.dumps(prices()))
    for command in (Open("s", bytes(16), "s"), shown):
        for record in decide(policies, state, command, "host", 0).records:
            state.apply(record)
    buy = Propose("s", "buy", action=BUY.action, params_json=BUY.params_json, confidence=0.9)

    def timed(sleep_ms: int) -> Timing:
        timing = Timing(0, [], count=_DECISIONS)
        for _ in range(_DECISIONS):
            if sleep_ms:
                time.sleep(sleep_ms / 1000)
            start_s, cpu_s = time.perf_counter(), time.process_time()
            progress = decide(policies, state, buy, "host", 0).decision_state
            timing.latencies_s.append(time.perf_counter() - start_s)
            timing.server_cpu_s += time.process_time() - cpu_s
            if not progress or progress.decision.verdict is not Verdict.ALLOW:
                raise SystemExit("the proposal was not allowed")
        timing.elapsed_s = sum(timing.latencies_s)
        return timing

    compare(run, {f"after {ms} ms of sleep": partial(timed, ms) for ms in (0, 1, 10)})
