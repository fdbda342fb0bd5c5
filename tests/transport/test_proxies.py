"""The proxies that the environment names."""

import asyncio
import base64
from contextlib import closing

import httpx
import pytest
from aiohttp import web

from gateway.transport.network import Network
from gateway.transport.pool import NotSent


async def test_http_goes_through_the_proxy(connect, api, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"user:pass@127.0.0.1:{api.port}")
    api.on("*", web.Response(text="proxied"))
    assert await connect().get("http://shop.test/a?b=c") == (200, b"proxied")
    assert api.seen[0].headers["host"] == "shop.test"
    assert api.seen[0].headers["proxy-authorization"] == "Basic " + base64.b64encode(b"user:pass").decode()


async def test_https_is_tunnelled_and_the_proxy_sees_no_secret(connect, authority, monkeypatch):
    server, heads, done = authority.server("shop.test"), [], asyncio.Event()

    async def pipe(reader, writer):
        with closing(writer):  # also on a reset, or the other direction would wait for ever
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.port)
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer), return_exceptions=True)
        done.set()

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        headers = {"authorization": "hidden", "connection": "close"}
        reply = await connect(tls={"ca": authority.file}).get("https://shop.test/", headers=headers)
        assert reply == (200, b'"private"')
        await done.wait()
    assert heads[0].startswith(b"CONNECT shop.test:443 ")
    assert b"hidden" not in heads[0]


@pytest.mark.parametrize(("scheme", "cause"), [("http", "the proxy answered 404"), ("socks5", "a socks5 proxy")])
async def test_a_proxy_that_fails_is_named_without_its_password(connect, api, monkeypatch, scheme, cause):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://user:hidden@127.0.0.1:{api.port}")
    with pytest.raises(NotSent, match=cause) as raised:
        await connect().get("https://shop.test/")
    assert "hidden" not in str(raised.value)


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", ["127.0.0.1", "localhost", "[::1]"], ["outside.test"]),
        (
            "*.corp.test",
            ["a.corp.test", "a.b.corp.test:81", "corp.test", "A.Corp.Test."],
            ["notcorp.test", "corp.test.x"],
        ),
        (".corp.test", ["a.corp.test", "corp.test"], ["notcorp.test"]),
        ("one.test,Corp.Test two.test", ["a.corp.test", "one.test", "two.test"], ["notcorp.test"]),
        ("one.test:81, *.two.test:80", ["one.test:81", "a.two.test"], ["one.test", "a.two.test:81"]),
        ("192.0.2.0/25,198.51.100.*", ["192.0.2.7", "198.51.100.1"], ["192.0.2.200", "198.51.100.1.outside.test"]),
        ("[2001:db8::1],[2001:db8::2]:81", ["[2001:db8::1]:9", "[2001:db8::2]:81"], ["[2001:db8::2]"]),
        ("one.test, *", ["outside.test", "192.0.2.7"], []),
    ],
)
def test_no_proxy_and_loopback_hosts_skip_the_proxy(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("http_proxy", "http://proxy.test")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert [host for host in direct + proxied if not Network().proxy_for(httpx.URL(f"http://{host}"))] == direct
