"""A sidecar that goes away and comes back, in both flavours."""

import contextlib
import time

import pytest

from statelatch import ReportError
from statelatch.v1.decision_pb2 import OUTCOME_SUCCEEDED
from tests.client.approvals import answer
from tests.client.bank import RENT, RISKY, Teller, set_timeout
from tests.support.sidecars import spawned


class Restartable:
    """A sidecar whose next process serves the next test too, since each is costly to start."""

    def __init__(self, policy, folder, processes):
        self._policy, self._data, self._processes = policy, folder / "data", processes
        self.address = f"unix:{folder}/s"
        self.start()

    def start(self):
        starting = spawned(self._policy, self._data, listen=self.address)
        self.running = self._processes.enter_context(starting)

    def stop(self, how):
        getattr(self.running.process, how)()
        self.running.process.wait()


@pytest.fixture(scope="module")
def sidecar(bank_policy, tmp_path_factory):
    with contextlib.ExitStack() as processes:
        yield Restartable(bank_policy, tmp_path_factory.mktemp("restarts"), processes)


def test_a_result_outlives_its_sidecar_and_its_report_waits_for_the_next(
    client, session, sidecar, meanwhile
):
    def crash():
        sidecar.stop("kill")
        set_timeout(client, 0.2)

    with pytest.raises(ReportError) as raised:
        session.run("pay", RENT, Teller(meanwhile=crash))
    set_timeout(client, 60)
    meanwhile(sidecar.start)
    assert raised.value.value == {"cents": 500}
    assert session.report(raised.value.decision_id, raised.value.value).outcome == OUTCOME_SUCCEEDED


@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_a_wait_outlasts_a_restart(client, session, sidecar, meanwhile, how):
    def restart():
        time.sleep(0.2)
        sidecar.stop(how)
        sidecar.start()
        answer(sidecar.running, session.session_id)

    review = session.propose("pay", RENT, **RISKY)
    set_timeout(client, 1)
    meanwhile(restart)
    teller = Teller(meanwhile=lambda: set_timeout(client, 60))
    result = client.resume(review.decision_id, teller, wait_s=60)
    assert (result.outcome, len(teller.grants)) == ("succeeded", 1)
