"""A gateway with every kind of caller. Each leaves approvals, responses and usage that are marked with its name."""

import itertools
import re
from contextlib import closing

import httpx

from tests.harness.approvals import QUEUES
from tests.harness.backend import Backend, eventually
from tests.harness.gateway import InThread, service, tool, write_config
from tests.harness.issuer import CLIENT, Issuer
from tests.harness.model import Model, call, calls

READ = "Read both tools."
KEYS = ("app", "other", "admin", "manager")  # in the config. `stored` is made at run time
ASSERTED = {"app_as_ann": "ann@example.com", "app_as_bob": "bob@example.com"}
OWNERS = {*KEYS, "stored", *ASSERTED, "ann", "ann_via_app", "bob", "ann_elsewhere"}


def mark(owner):
    return f"of-{owner}-alone"


def marks(text):
    return set(re.findall(r"of-(\w+)-alone", text))


class Company:
    """One gateway, its callers, and what each of them has left in it."""

    def __init__(self, folder, stack):
        self.api, self.model, self.corp, guest = (
            stack.enter_context(closing(kind())) for kind in (Backend, Model, Issuer, Issuer)
        )
        self.folder = folder
        self.asking = ""  # the API puts this owner's mark in its replies
        self.api.on("*", lambda _: {"for": mark(self.asking)})
        self.model.on("POST /v1/embeddings", {"object": "list", "data": []})
        self.model.script(self._answer)
        self.serial = itertools.count()
        gateway = InThread(self._write_config(folder, guest))
        stack.callback(gateway.stop)
        self.http = gateway.http

        self.headers = {name: {"api-key": f"sk-{name}-0123456789abcdef"} for name in KEYS}
        self.headers |= dict.fromkeys(ASSERTED, self.headers["app"]) | {"nobody": {}}
        secrets = {"ann": self.corp.token("ann"), "bob": self.corp.token("bob"), "ann_elsewhere": guest.token("ann")}
        secrets |= {"stored": self.new_key()["secret"], "session": self.sign_in()}
        self.headers |= {name: {"authorization": f"Bearer {secret}"} for name, secret in secrets.items()}
        self.headers["ann_via_app"] = self.headers["app"] | {"x-toolway-user-token": secrets["ann"]}

        self.made = {kind: {owner: self.make(kind, owner) for owner in OWNERS} for kind in ("approval", "response")}
        for owner in OWNERS:
            denied = self.make("approval", owner)
            self.send(owner, "POST", f"/v1/approvals/{denied}", {"approve": False}).raise_for_status()

    def _write_config(self, folder, guest):
        grants = {"tools": ["*"], "direct": True}
        keys = {name: {"secret": f"sk-{name}-0123456789abcdef", **grants} for name in KEYS}
        keys["admin"]["admin"] = keys["manager"]["manage_keys"] = True
        config = {
            "upstreams": {"up": {"base_url": self.model.base_url}},
            "store": f"sqlite:///{folder}/state.db",
            "issuers": {"corp": self.corp.config(**CLIENT), "guest": guest.config()},
            "teams": {"staff": {"groups": ["*"], **grants}},
            "keys": keys,
        }
        reads = {"fresh": tool("GET /fresh"), "cached": tool("GET /cached", cache="1h")}
        pay = tool("POST /pay", {"note": "string"}, approval=QUEUES | {"by": "caller"})
        return write_config(folder, config, [service(self.api, reads), service(self.api, {"pay": pay}, "bank")])

    @staticmethod
    def _answer(seen):
        """Reads both tools when asked to, and answers anything else with the marks that it was given."""
        messages = seen.json["messages"]
        if messages[-1]["role"] == "tool":
            return "Done."
        if READ in str(messages[-1]):
            return calls(call("fresh"), call("cached"))
        return " ".join(map(mark, marks(str(messages)))) or "Nothing."

    def send(self, caller, method, path, body=None, headers=None):
        """An asserted user is named wherever the route has a place for one."""
        url, self.asking = httpx.URL(path), "ann" if caller == "session" else caller
        if user := ASSERTED.get(caller):
            if path.startswith(("/v1/approvals", "/v1/responses/")):
                url = url.copy_add_param("user", user)
            elif path.startswith("/v1/messages"):
                body = body | {"metadata": {"user_id": user}}
            elif path.startswith(("/v1/chat", "/v1/responses", "/v1/tools/")):
                body = body | {"user": user}
        return self.http.request(method, url, json=body, headers=self.headers[caller] | (headers or {}))

    def make(self, kind, owner):
        """The id of a new pending approval, or of a background response that has ended."""
        if kind == "approval":
            body = {"arguments": {"note": f"{mark(owner)} {next(self.serial)}"}}
            return self.send(owner, "POST", "/v1/tools/pay", body).json()["approval_id"]
        body = {"model": mark(owner), "input": mark(owner), "background": True}
        id = self.send(owner, "POST", "/v1/responses", body).json()["id"]
        eventually(lambda: self.send(owner, "GET", f"/v1/responses/{id}").json()["status"] == "completed")
        return id

    def new_key(self):
        return self.send("manager", "POST", "/v1/keys", self.key_fields()).json()

    def key_fields(self):
        return {"name": f"key{next(self.serial)}", "team": "staff"}

    def sign_in_answer(self):
        page = {"issuer": "corp", "redirect_uri": "https://gateway.example.com/console"}
        begun, self.corp.visitor = self.http.post("/console/api/sign-in/begin", json=page).json(), ["ann"]
        back = httpx.URL(self.http.get(begun["url"]).headers["location"]).params
        return page | {"code": back["code"], "verifier": begun["verifier"]}

    def sign_in(self):
        return self.http.post("/console/api/sign-in/finish", json=self.sign_in_answer()).json()["key"]
