"""Waiting until LangGraph has saved a model's message, before any of its calls is proposed.

By default LangGraph saves in the background. If a crash lost the message after its tool had run,
the model would be asked again, and could have the action run twice in other words.
"""

import time

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER, CONFIG_KEY_DURABILITY, NS_SEP
from langgraph.checkpoint.base import BaseCheckpointSaver

from statelatch._transport import BlockingTransport, Transport

_WAIT_S = 60
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.002, 0.5


async def wait_until_saved(transport: Transport, config: RunnableConfig) -> None:
    """Return once the checkpoint from which the present step started is in the checkpointer."""
    settings = config["configurable"]
    saver = settings.get(CONFIG_KEY_CHECKPOINTER)
    in_background = settings.get(CONFIG_KEY_DURABILITY, "async") == "async"
    if not (isinstance(saver, BaseCheckpointSaver) and in_background):
        return
    graph = settings["checkpoint_ns"].rpartition(NS_SEP)[0]
    wanted = settings["checkpoint_map"][graph]
    # LangGraph saves under the thread's id as text, and a checkpointer may need the other settings.
    place = {"thread_id": str(settings["thread_id"]), "checkpoint_ns": graph, "checkpoint_id": None}
    where: RunnableConfig = {"configurable": settings | place}
    read = saver.get if isinstance(transport, BlockingTransport) else saver.aget
    deadline, pause_s = time.monotonic() + _WAIT_S, _FIRST_PAUSE_S
    while True:
        latest = await transport.resolve(read(where))
        # Checkpoints' ids increase. A subgraph that has none was compiled to save nothing.
        if (latest and latest["id"] >= wanted) or (graph and not latest):
            return
        if time.monotonic() > deadline:
            problem = f"the checkpointer has not saved the model's message in {_WAIT_S} s"
            raise TimeoutError(f"{problem}, so its call was not made")
        await transport.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
