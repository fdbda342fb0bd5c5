import asyncio
import base64
from contextlib import closing

import httpx
import pytest
import trustme
from aiohttp import web

from gateway.transport.network import Network
from gateway.transport.pool import Lost, NotSent

PRIVATE = (200, b'"private"')


async def test_a_private_authority_is_trusted_only_where_it_is_named(connect, authority):
    server = authority.server()
    assert await connect(tls={"ca": authority.file}).get(server.url) == PRIVATE
    with pytest.raises(NotSent, match="certificate is not trusted"):
        await connect().get(server.url)


async def test_a_certificate_for_another_name_is_refused(connect, authority):
    with pytest.raises(NotSent, match="mismatch"):
        await connect(tls={"ca": authority.file}).get(authority.server("other.test").url)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
async def test_authorities_from_the_environment(connect, authority, monkeypatch, variable):
    monkeypatch.setenv(variable, str(authority.file))
    assert await connect().get(authority.server().url) == PRIVATE


async def test_a_named_authority_replaces_the_systems_except_for_the_token(connect, authority, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    server = authority.server()
    server.on("POST /token", {"access_token": "token"})
    oauth2 = {"token_url": f"{server.url}/token", "client_id": "a", "client_secret": "b"}
    with pytest.raises(NotSent, match=r"^could not connect: the server's certificate"):
        await connect(tls={"ca": tmp_path / "other.pem"}, auth={"oauth2": oauth2}).get(server.url)
    assert [seen.path for seen in server.seen] == ["/token"]


async def test_a_client_certificate_is_shown_and_its_connection_is_not_lent(connect, authority):
    server = authority.server(mutual=True)
    assert await connect(tls={"ca": authority.file, **authority.client()}).get(server.url) == PRIVATE
    with pytest.raises((NotSent, Lost)):  # TLS 1.3 refuses a client only after the handshake
        await connect(tls={"ca": authority.file}).get(server.url)
    assert len(server.seen) == 1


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
        assert await connect(tls={"ca": authority.file}).get("https://shop.test/", headers=headers) == PRIVATE
        await done.wait()
    assert heads[0].startswith(b"CONNECT shop.test:443 ")
    assert b"hidden" not in heads[0]


@pytest.mark.parametrize(("scheme", "cause"), [("http", "the proxy answered 404"), ("socks5", "a socks5 proxy")])
async def test_a_proxy_that_will_not_do_is_named_without_its_password(connect, api, monkeypatch, scheme, cause):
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
def test_which_hosts_skip_the_proxy(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("http_proxy", "http://proxy.test")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert [host for host in direct + proxied if not Network().proxy_for(httpx.URL(f"http://{host}"))] == direct


async def test_a_reloaded_connection_whose_certificate_is_broken_keeps_the_last_good_one(connect, authority):
    server, tls = authority.server(mutual=True), {"ca": authority.file, **authority.client()}
    before = await connect(tls=tls).get(server.url)
    tls["key"].write_text("half written")
    assert await connect(tls=tls).get(server.url) == before
