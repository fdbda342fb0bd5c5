"""Certificate authorities and client certificates."""

import pytest
import trustme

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
async def test_an_authority_named_in_the_environment_is_trusted(connect, authority, monkeypatch, variable):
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


async def test_a_client_certificate_is_sent_and_its_connection_is_not_shared(connect, authority):
    server = authority.server(mutual=True)
    assert await connect(tls={"ca": authority.file, **authority.client()}).get(server.url) == PRIVATE
    with pytest.raises((NotSent, Lost)):  # TLS 1.3 refuses a client only after the handshake
        await connect(tls={"ca": authority.file}).get(server.url)
    assert len(server.seen) == 1


async def test_a_reloaded_connection_whose_certificate_is_broken_keeps_the_last_good_one(connect, authority):
    server, tls = authority.server(mutual=True), {"ca": authority.file, **authority.client()}
    before = await connect(tls=tls).get(server.url)
    tls["key"].write_text("half written")
    assert await connect(tls=tls).get(server.url) == before
