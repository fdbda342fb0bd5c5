"""`toolway demo`: starts the example shop and a real `toolway serve`, shows one request, and keeps serving."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import httpx
import typer
import uvicorn

from gateway.cli.common import PortOption, fail
from gateway.cli.demo import stand_in
from gateway.cli.demo.tour import Tour
from gateway.cli.shop import create_shop

_HOST = "127.0.0.1"
_CONFIG = Path(__file__).with_name("gateway.yaml")
_PACKAGED = Path(__file__).with_name("shop.yaml")  # the wheel's copy of the repository's file
_SHOP_TOOLS = _PACKAGED if _PACKAGED.exists() else Path(__file__).parents[3] / "tools" / "shop.yaml"

_INVITATION = """
The gateway is still up. Try it:

  curl {url}/v1/chat/completions -H 'Content-Type: application/json' \\
    -d '{{"model": "{model}", "messages": [{{"role": "user", "content": "List my orders."}}]}}'

  from openai import OpenAI
  client = OpenAI(base_url="{url}/v1", api_key="unused")
  messages = [{{"role": "user", "content": "Where is order A-1043?"}}]
  print(client.chat.completions.create(model="{model}", messages=messages).choices[0].message.content)

Name "support" as the model to ask an agent, which hands tasks to the sub-agents "orders" and "products":
"What do you sell, and where is order A-1042?" keeps both busy.

Console, where further refunds wait for you: {url}/console
The config: {config}
The shop's tools: {tools}
The log: {log}
Ctrl-C stops it."""


def demo(
    port: PortOption = 8080,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="A real model's base URL. Its key is read from UPSTREAM_API_KEY.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model to ask there.")] = None,
) -> None:
    """Watch a request go through the gateway and an example shop. It needs no key and no Redis."""
    if bool(upstream) != bool(model):
        fail("--upstream and --model go together.")
    _require_free(port)
    url, model = f"http://{_HOST}:{port}", model or stand_in.MODEL
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, typer.Abort), ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="toolway-demo-")))
        shop, log = stack.enter_context(_shop()), folder / "gateway.log"
        gateway = stack.enter_context(_gateway(log, port, upstream or f"{shop}/stand-in", model, shop))
        client = stack.enter_context(httpx.Client(base_url=url, timeout=None, trust_env=False))
        while not _is_ready(client):
            if gateway.poll() is not None:
                fail(f"The gateway did not start:\n{log.read_text()}")
            time.sleep(0.05)
        who = f"{model} at {upstream}" if upstream else "a scripted stand-in, not a real one (see --upstream)"
        typer.echo(f"Gateway: {url}\nShop:    {shop}\nModel:   {who}\n\nOne request; the gateway runs the calls:\n")
        Tour(client).run(model)
        typer.echo(_INVITATION.format(url=url, model=model, config=_CONFIG, tools=_SHOP_TOOLS, log=log))
        if gateway.wait():
            fail(f"The gateway stopped:\n{log.read_text()[-2000:]}")
    typer.echo("\nStopped.")


def _require_free(port: int) -> None:
    """Stop if the port is taken, since the tour would then talk to whatever has it."""
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        fail(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another with --port.")


def _is_ready(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/readyz").is_success
    return False


@contextmanager
def _shop() -> Iterator[str]:
    server = uvicorn.Server(uvicorn.Config(create_shop(), log_level="warning", ws="none"))
    with socket.create_server((_HOST, 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        address = f"http://{_HOST}:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join(5)


@contextmanager
def _gateway(log: Path, port: int, upstream: str, model: str, shop: str) -> Iterator[subprocess.Popen[bytes]]:
    # -P keeps a folder named gateway, in the working directory, from being imported in place of ours.
    command = [sys.executable, "-P", "-m", "gateway", "serve", "-c", str(_CONFIG), "--port", str(port)]
    environment = os.environ | {"SHOP_URL": shop, "DEMO_UPSTREAM": upstream, "DEMO_MODEL": model}
    environment |= {"DEMO_TOOLS": str(_SHOP_TOOLS), "DEMO_FOLDER": str(log.parent)}
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()
            process.wait()
