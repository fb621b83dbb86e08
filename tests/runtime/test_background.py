import asyncio

from statelatch_sidecar.runtime.background import BackgroundJob


class Flaky(BackgroundJob):
    poll_s, on_failure = 0, "nothing was done"

    def __init__(self):
        super().__init__()
        self.faults, self.worked = [ValueError("a secret"), OSError("no folder")], asyncio.Event()

    async def _poll(self):
        if self.faults:
            raise self.faults.pop()
        self.worked.set()


async def test_a_job_outlasts_its_faults_and_logs_no_content(caplog):
    job = Flaky()
    job.start()
    await asyncio.wait_for(job.worked.wait(), 60)
    await job.stop()
    assert "nothing was done: no folder" in caplog.text
    assert "unexpected ValueError" in caplog.text and "a secret" not in caplog.text
