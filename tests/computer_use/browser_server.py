"""An MCP server over real Chromium, with the tool names and arguments of Playwright's own, which needs Node.js.

`python browser_server.py CHROMIUM [ITS OPTIONS]`
"""

import sys

from mcp.server.mcpserver import Image, MCPServer
from playwright.async_api import async_playwright

server = MCPServer("browser", log_level="CRITICAL")
pages = []


async def page():
    if not pages:
        playwright = await async_playwright().start()
        browser = await playwright.chromium.launch(executable_path=sys.argv[1], args=sys.argv[2:])
        pages.append(await browser.new_page(viewport={"width": 1024, "height": 768}))
    return pages[0]


@server.tool()
async def browser_navigate(url: str) -> None:
    await (await page()).goto(url)


@server.tool()
async def browser_mouse_click_xy(x: float, y: float) -> None:
    await (await page()).mouse.click(x, y)


@server.tool()
async def browser_press_key(key: str) -> None:
    await (await page()).keyboard.press(key)


@server.tool()
async def browser_type(target: str, text: str) -> None:
    await (await page()).fill(target, text)


@server.tool()
async def browser_take_screenshot(scale: str) -> Image:
    return Image(data=await (await page()).screenshot(scale=scale), format="png")


@server.tool()
async def browser_snapshot() -> str:
    return await (await page()).locator("body").aria_snapshot()


server.run()
