"""The ways to run an agent, over which the shared cases range."""

import pytest

from tests.adapters.drivers.langgraph import GraphHost
from tests.adapters.drivers.openai_agents import AgentsHost
from tests.adapters.drivers.pydantic_ai import PydanticHost
from tests.adapters.drivers.vercel import VercelHost

HOSTS = {
    "middleware": GraphHost,
    "async middleware": GraphHost,
    "node": GraphHost,
    "async node": GraphHost,
    "agents": AgentsHost,
    "streamed agents": AgentsHost,
    "pydantic": PydanticHost,
    "streamed pydantic": PydanticHost,
    "vercel": VercelHost,
    "streamed vercel": VercelHost,
}
in_every_way = pytest.mark.parametrize("kind", HOSTS)
# For a case on which streaming and the flavour of the client have no bearing.
_VARIANTS = ("streamed", "async middleware", "node")
everywhere = pytest.mark.parametrize("kind", [k for k in HOSTS if not k.startswith(_VARIANTS)])
