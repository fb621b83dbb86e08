"""A shop's MCP server. It knows nothing of Statelatch, and refunds whatever it is asked to."""

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

PRICES_CENTS = {"A-1": 4_500, "A-2": 89_000}

shop = MCPServer("shop", log_level="WARNING")


@shop.tool()
def find_order(order_id: str) -> dict[str, int]:
    """Look up an order."""
    if order_id not in PRICES_CENTS:
        raise ToolError("There is no such order.")
    return {"price_cents": PRICES_CENTS[order_id]}


@shop.tool()
def refund(order_id: str, cents: int) -> str:
    """Pay money back for an order."""
    return f"Refunded {cents} cents for {order_id}."


if __name__ == "__main__":
    shop.run()
