"""A LangGraph host with a SQLite checkpointer. Run as a program, it dies where it is told to."""

import os
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver

from statelatch import Client
from statelatch.langgraph import StatelatchMiddleware
from tests.adapters.drivers.langgraph import Script, own_graph, ran
from tests.adapters.shop import UNLOCK, pay

CALLS = [UNLOCK, pay(1), pay(2), pay(3)]


def run(kind, address, session_id, folder, steps, given, crash=None):
    @tool
    def unlock() -> str:
        """Open the till."""
        return "unlocked"

    @tool
    def pay(payee: str, cents: int) -> dict:
        """Pay someone."""
        with Path(folder, "paid").open("a") as paid:
            paid.write(str(cents))
        if (crash, cents) == ("in the tool", 2):
            os._exit(9)
        return {"cents": cents}

    class Dying(StatelatchMiddleware):
        def wrap_tool_call(self, request, handler):
            output = super().wrap_tool_call(request, handler)
            if crash == "after the report" and getattr(output, "content", "") == '{"cents": 2}':
                os._exit(9)
            return output

    model, tools = Script(steps=steps, asked=[]), [unlock, pay]
    with Client(address) as client, SqliteSaver.from_conn_string(f"{folder}/graph.db") as saver:
        if kind == "middleware":
            graph = create_agent(model, tools, middleware=[Dying(client)], checkpointer=saver)
        else:
            graph = own_graph(Dying(client), model, tools).compile(saver)
        config = {"configurable": {"thread_id": session_id}}
        return ran(graph.invoke(given, config))


if __name__ == "__main__":
    *place, crash = sys.argv[1:]
    run(*place, [CALLS], {"messages": [("user", "pay")]}, crash)
