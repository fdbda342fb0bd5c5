"""Mistakes in issuers, groups and token exchange."""

import pytest

ONE = "issuers: {corp: {url: 'https://a.example', audience: t}}\n"
TWO = "issuers: {corp: {url: 'https://a.example', audience: t}, guest: {url: 'https://b.example', audience: t}}\n"
EXCHANGE = "auth: {token_exchange: {token_url: 'https://a.example/token', client_id: c, client_secret: hush-hush%s}}\n"
HELD = "tools: {pay: {request: POST /pay, approval: {by: ['group:finance']}}}\n"


@pytest.mark.parametrize(
    ("gateway", "service", "problem"),
    [
        ("teams: {a: {groups: [staff]}}", "", "no `issuers`"),
        (TWO + "teams: {a: {groups: ['*', corp/staff, staff]}}", "", "must be written ISSUER/GROUP"),
        (TWO.replace("b.example", "a.example"), "", "same as that of the issuer 'corp'"),
        (ONE.replace("t}}", "t, client_id: c}}"), "", "both client_id and client_secret"),
        (ONE.replace("t}}", "t, tls: {ca: none.pem}}}"), "", "cannot be read"),
        ("teams: {a: {tools: ['!pay']}}", "", "only excludes"),
        ("", HELD, "no `issuers`"),
        (TWO, HELD, "must be written ISSUER/GROUP"),
        (ONE, EXCHANGE % ", grant: on_behalf_of" + HELD, "names the API in scope"),
        (ONE, EXCHANGE % "" + "tools: {me: {request: GET /me, cache: {ttl: 1m, shared: true}}}", "what another read"),
    ],
)
def test_a_config_that_could_not_work_or_would_leak_is_refused(project, gateway, service, problem):
    project.gateway(gateway)
    if service:
        project.service(service)
    (found,) = project.problems()
    assert problem in found
