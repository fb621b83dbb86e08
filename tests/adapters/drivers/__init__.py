"""A driver for each framework, so that one suite serves them all."""

import pytest

from tests.adapters.drivers.langgraph import GraphHost
from tests.adapters.drivers.openai_agents import AgentsHost

# Each way to run an agent, and its driver.
HOSTS = {
    "middleware": GraphHost,
    "async middleware": GraphHost,
    "node": GraphHost,
    "async node": GraphHost,
    "agents": AgentsHost,
    "streamed agents": AgentsHost,
}
everywhere = pytest.mark.parametrize("kind", HOSTS)
