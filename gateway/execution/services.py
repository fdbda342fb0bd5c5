"""The parts of the gateway that a run uses, built anew for each reading of the config."""

from collections.abc import Callable
from functools import cache, partial

from gateway.audit.trail import AuditTrail
from gateway.auth.key import Key
from gateway.auth.keys import Keys
from gateway.auth.principal import Principal
from gateway.auth.stored_keys import StoredKeys
from gateway.config.approvals import Deciders
from gateway.config.settings import Settings
from gateway.execution.approvals import Approvals
from gateway.execution.approvals.changes import ChangeFeed
from gateway.limits import Limits
from gateway.runs.heartbeat import Heartbeat
from gateway.store.base import Store
from gateway.tools.catalog import Catalog
from gateway.tools.http.request_template import RequestTemplate
from gateway.tools.tool import Refused, Tool
from gateway.transport.pool import Pool
from gateway.webhooks.alerts import add_alert
from gateway.webhooks.delivery import Webhook


class Services:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        store: Store,
        pool: Pool,
        heartbeat: Heartbeat,
        current: Callable[[], "Services"],
        stored_keys: StoredKeys | None = None,
    ) -> None:
        """`current` gives the services of the latest config, by which a run that began earlier is still judged."""
        self.config = config = settings.config
        self.catalog = catalog
        self.store = store
        self.heartbeat = heartbeat
        self.current = current
        self.keys = Keys(config, stored_keys)
        self.limits = Limits(config, store, partial(add_alert, store))
        self.audit = AuditTrail(store, settings)
        self.approvals = Approvals(
            store, heartbeat, ChangeFeed(store, current), self.audit, self._deciders_of, lambda: bool(current().webhook)
        )
        rules = [tool.config.approval for tool in catalog.tools.values() if tool.config.approval]
        self.has_approvals = bool(rules)
        self.tracks_reads = any(rule.after for rule in rules)
        self.attributes_sent = cache(_attributes_sent)
        self.webhook, self.alert_webhook = (
            Webhook(each, pool, settings.redactor, link) if each else None
            for each, link in ((config.approvals.webhook, config.approvals.console_url), (config.alerts.webhook, None))
        )
        # Whether a request fails while the store is unreachable, or goes on with whatever needs no store.
        self.fails_on_outage = config.store is None or config.store.on_error == "deny"

    def current_key(self, principal: Principal) -> Key:
        """The caller's key as it is now. Raises a 401 or 403 if they would no longer be let in."""
        if (current := self.current()) is self and not principal.key.is_stored:
            return principal.key
        return current.keys.current(principal.key.name, principal.person, principal.credential)

    def authorize(self, principal: Principal, tool: Tool) -> Tool:
        """The tool as it is configured now. Raises Refused if the caller may not use it."""
        if (current := self.current()) is not self or principal.key.is_stored:
            tool = current.granted_tool(self.current_key(principal), tool.name)
        if tool.service.needs_verified_user and not principal.person:
            message = f"Not sent: {tool.name} acts only for a user who has signed in, and this request has none."
            raise Refused("denied", f"{message} Tell the user.")
        return tool

    def granted_tool(self, key: Key, name: str) -> Tool:
        tool = self.catalog.tools.get(name)
        if tool and key.tools_granted.allows(name, tool.writes):
            return tool
        raise Refused("denied", f"Not sent: {name} is no longer granted to this caller. Tell the user.")

    def _deciders_of(self, tool_name: str) -> Deciders | None:
        tool = self.current().catalog.tools.get(tool_name)
        return tool.config.approval.by if tool and tool.config.approval else None


def _attributes_sent(tool: Tool) -> set[str]:
    """The names of the caller's attributes that the tool's templates use."""
    placeholders = (use.placeholder for use in RequestTemplate(tool.config, tool.service).uses)
    prefix = "caller.attributes."
    return {each.name.removeprefix(prefix) for each in placeholders if each.bound and each.name.startswith(prefix)}
