"""The Vercel AI SDK, by `generateText` or `streamText`."""

from tests.adapters.drivers.node import NodeHost
from tests.support.typescript import built


class VercelHost(NodeHost):
    runs_later_calls = False
    large_integer = 2**53 - 1

    @classmethod
    def command(cls):
        return ["node", built() / "dist/test/ai/driver.js"]
