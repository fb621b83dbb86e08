"""The client of a Statelatch sidecar: propose an action, run its grant, report the outcome.

`Client` blocks, and `AsyncClient` is the same for asyncio. `statelatch.v1` holds the gRPC stubs.
`guarded` decorates a plain tool, and `Subscriber` follows the ledger. `statelatch.langgraph`,
`statelatch.openai_agents` and `statelatch.pydantic_ai` are adapters.
Only the names in `__all__` are public, and no module that begins with an underscore.
"""

from statelatch._async_client import AsyncClient
from statelatch._client import Client, Session
from statelatch._decisions import Decision, Grant
from statelatch._dispatcher import current_grant
from statelatch._errors import ChainBroken, FieldConflict, NoEffect, ReportError, SidecarError
from statelatch._execution import Execution
from statelatch._guarded import guarded
from statelatch._runner import Result
from statelatch._session import AsyncSession
from statelatch._subscriber import Subscriber
from statelatch._turns import Exchange, ToolCall, Turn
from statelatch._user_reviews import Approve, Reject, UserReview

__all__ = [
    "Approve",
    "AsyncClient",
    "AsyncSession",
    "ChainBroken",
    "Client",
    "Decision",
    "Exchange",
    "Execution",
    "FieldConflict",
    "Grant",
    "NoEffect",
    "Reject",
    "ReportError",
    "Result",
    "Session",
    "SidecarError",
    "Subscriber",
    "ToolCall",
    "Turn",
    "UserReview",
    "current_grant",
    "guarded",
]
