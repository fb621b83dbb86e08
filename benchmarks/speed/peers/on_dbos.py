"""A workflow for each session, in which the result of each step is recorded before the next."""

from dbos import DBOS, SetWorkflowID

from benchmarks.speed.peers import work

work.connection().close()
url = f"sqlite:///{work.DATABASE}"
DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})
propose, report = DBOS.step()(work.propose), DBOS.step()(work.report)


def purchases() -> work.Facts:
    facts = dict(work.OPENING)
    for _ in range(work.STEPS):
        facts |= propose(facts)
        facts |= report(facts)
    return facts


workflow = DBOS.workflow()(purchases)


def run_session(session_id: str) -> object:
    with SetWorkflowID(session_id):
        return workflow()


DBOS.launch()
work.serve(run_session)
DBOS.destroy()
