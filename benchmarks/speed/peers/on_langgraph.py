"""Two nodes in a loop, with a checkpoint written before each next node starts."""

from typing import Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph

from benchmarks.speed.peers import work


class State(TypedDict):
    prices_cents: dict[str, int]
    spent_cents: int
    total_cents: int
    last_order_id: str
    successes: int


builder: Any = StateGraph(State)
builder.add_node("propose", work.propose, input_schema=State)
builder.add_node("report", work.report, input_schema=State)
builder.add_edge(START, "propose")
builder.add_edge("propose", "report")
builder.add_conditional_edges("report", lambda s: "propose" if s["successes"] < work.STEPS else END)
graph = builder.compile(checkpointer=SqliteSaver(work.connection()))

work.serve(
    lambda id_: graph.invoke(work.OPENING, {"configurable": {"thread_id": id_}}, durability="sync")
)
