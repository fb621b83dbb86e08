"""Tools for a policy's author: the engine with no server."""
