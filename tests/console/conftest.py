import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.backend import PATIENCE
from tests.harness.gateway import service, tool
from tests.harness.programs import CHROMIUM_OFFLINE, chromium

# The page waits three seconds or more between refreshes, which would be most of the tests' time.
QUICK_REFRESH = "{ const wait = setTimeout; setTimeout = (call, ms) => wait(call, ms >= 3000 ? 600 : ms); }"

expect.set_options(timeout=1000 * PATIENCE)


# For one module at a time: while Playwright is open, its event loop keeps async tests from running.
@pytest.fixture(scope="module")
def browser():
    path = chromium()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_OFFLINE)


@pytest.fixture
def page(browser):
    """Fails the test on any script error, dialog or breach of the content security policy."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(1000 * PATIENCE)
        opened = context.new_page()
        opened.on("pageerror", faults.append)
        opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        opened.expose_function("reportBreach", lambda directive: faults.append(directive))
        opened.add_init_script("addEventListener('securitypolicyviolation', e => reportBreach(e.violatedDirective))")
        opened.add_init_script(QUICK_REFRESH)
        yield opened
    assert not faults


@pytest.fixture
def shop(api):
    api.on("GET /orders/A-1", {"status": "shipped"})
    api.on("POST /refunds", {"refunded": True})
    refund = tool("POST /refunds", {"order": "integer", "note": "string"}, approval=["finance"])
    return service(api, {"get_order": tool("GET /orders/{id}", {"id": "string"}), "refund": refund}, timeout="5m")
