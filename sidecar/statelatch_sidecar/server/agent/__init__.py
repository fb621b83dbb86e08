"""`AgentService`: the RPCs that a host calls."""
