"""An MCP server with two orders, and with the same tools as the log that make_log.py writes. mcp.json starts it."""

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from fctrain import Toolbox, tool
from fctrain.demo.shop.shop import Shop

CUSTOMER = {"email": "customer@example.com", "address": "12 Mill Road"}
ORDERS = [
    CUSTOMER | {"id": "A17", "item": "lamp", "status": "pending", "price": 40},
    CUSTOMER | {"id": "B52", "item": "kettle", "status": "shipped", "price": 25, "tracking": "T904", "days": 2},
]

shop = Shop()
shop.reset(ORDERS, stock={"lamp": 3, "kettle": 0})
methods = [shop.add, shop.cancel_order, shop.change_address, shop.check_stock]
methods += [shop.find_orders, shop.get_order, shop.return_order, shop.track_parcel]
toolbox = Toolbox([tool(method) for method in methods])


async def list_tools(context: object, request: object) -> types.ListToolsResult:
    functions = [schema["function"] for schema in toolbox.schemas]
    tools = [types.Tool(name=f["name"], description=f["description"], input_schema=f["parameters"]) for f in functions]
    return types.ListToolsResult(tools=tools)


async def call_tool(context: object, request: types.CallToolRequestParams) -> types.CallToolResult:
    result = toolbox.run(request.name, request.arguments or {})
    return types.CallToolResult(content=[types.TextContent(type="text", text=result)])


async def main() -> None:
    server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
