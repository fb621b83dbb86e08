"""Two actions in a loop, with the state saved after each."""

from typing import Any

from burr.core import ApplicationBuilder, GraphBuilder, action
from burr.core.persistence import SQLitePersister

from benchmarks.speed.peers import work


def propose(state: Any) -> Any:
    return state.update(**work.propose(state))


def report(state: Any) -> Any:
    return state.update(**work.report(state))


graph = (
    GraphBuilder()
    .with_actions(
        action(["prices_cents", "spent_cents"], ["spent_cents", "total_cents"])(propose),
        action(["total_cents", "successes"], ["last_order_id", "successes"])(report),
    )
    .with_transitions(("propose", "report"), ("report", "propose"))
    .build()
)
persister = SQLitePersister(work.DATABASE, connection=work.connection())
persister.initialize()


def run_session(session_id: str) -> Any:
    builder = ApplicationBuilder().with_graph(graph).with_entrypoint("propose")
    builder = builder.with_state(**work.OPENING).with_identifiers(app_id=session_id)
    application = builder.with_state_persister(persister).build()
    for _ in range(2 * work.STEPS):
        application.step()
    return application.state


work.serve(run_session)
