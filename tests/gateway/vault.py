"""A real MCP server whose tools have output schemas, and whose results hold a card's number."""

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

NUMBER = 4111111111111111
server = MCPServer("vault")


class Card(BaseModel):
    brand: str
    number: int
    backup: int


class Order(BaseModel):
    owner: str
    address: str


@server.tool()
def card() -> Card:
    return Card(brand="visa", number=NUMBER, backup=NUMBER)


@server.tool()
def order(owner: str) -> Order:
    return Order(owner=owner, address="1 Elm Street")


if __name__ == "__main__":
    server.run()
