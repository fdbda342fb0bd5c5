"""The metrics page, from reports of finished runs."""

import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.telemetry.metrics import MAX_MODELS
from gateway.telemetry.report import Report, Step
from gateway.telemetry.telemetry import Telemetry
from gateway.telemetry.workers import shared_by_workers, shared_folder
from tests.harness.telemetry import Page, promtool


def finish(telemetry, model="smart", **fields):
    steps = [
        Step("round", f"openai/{model}", 1, 0.0, 1.0, "tool_calls", input_tokens=10, output_tokens=5, cost=0.25),
        Step("call", "get_order", 1, 1.0, 1.5, "ok"),
        Step("call", "refund", 1, 1.25, 2.0, "unknown"),
        Step("round", f"openai/{model}", 2, 2.5, 3.0, "stop", input_tokens=20, cached_tokens=8, cost=0.5),
    ]
    fields = {"key": "app", "duration": 3.0, "steps": [] if "outcome" in fields else steps} | fields
    telemetry.finish(Report("req_1", model=model, **fields))


async def scrape(telemetry):
    return Page((await telemetry.metrics())[0].decode())


async def test_a_run_is_counted_in_a_form_that_promtool_accepts():
    telemetry = Telemetry(lambda: 3)
    telemetry.open_runs = 2
    finish(telemetry, first_token=0.25)
    finish(telemetry, outcome="limited", status=429, limit='key "app" \\ requests')
    page = await scrape(telemetry)
    assert page.sum("requests_total", key="app", model="smart", status="200") == 1
    assert page.sum("refusals_total", key="app", limit='key "app" \\ requests') == 1
    assert [page.sum("tokens_total", type=kind) for kind in ("input", "output", "cached")] == [30, 5, 8]
    assert page.sum("cost_total", upstream_model="openai/smart") == 0.75
    assert page.sum("tool_calls_total", tool="refund", status="unknown") == 1
    assert page.sum("tool_call_duration_seconds_sum", tool="refund") == 0.75
    assert [page.sum("first_token_seconds_bucket", le=le) for le in ("0.1", "0.25", "+Inf")] == [0, 1, 1]
    assert (page.sum("overhead_seconds_count"), page.sum("overhead_seconds_sum")) == (1, 0.5)
    assert (page.sum("store_errors_total"), page.sum("open_runs")) == (3, 2)
    promtool("check", "metrics", given=page.text)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 10))))
def test_overhead_is_the_time_that_no_step_covers(spans):
    steps = [Step("call", "", 1, start, start + length, "ok") for start, length in sorted(spans)]
    idle = [second for second in range(30) if not any(step.start <= second < step.end for step in steps)]
    assert Report("req_1", duration=30, steps=steps).overhead() == len(idle)


async def test_a_model_name_that_no_upstream_answered_gets_no_label():
    telemetry = Telemetry(lambda: 0)
    for n in range(2 * MAX_MODELS):
        finish(telemetry, f"typo-{n}", outcome="rejected", status=404)
    finish(telemetry, "smart")
    assert (await scrape(telemetry)).values("model") == {"other", "smart"}


async def test_labels_stay_bounded_where_an_upstream_answers_to_any_name():
    telemetry = Telemetry(lambda: 0)
    for name in ["x" * 10_000, "a\nb", *map(str, range(3 * MAX_MODELS))]:
        finish(telemetry, name)
    page = await scrape(telemetry)
    assert page.values("model") == {"other", *map(str, range(MAX_MODELS))}
    assert len(page.values("upstream_model")) == MAX_MODELS + 1
    assert page.sum("requests_total") == 3 * MAX_MODELS + 2


@pytest.fixture
def workers():
    with shared_by_workers():
        yield Telemetry(lambda: 1), Telemetry(lambda: 1)


async def test_no_counter_falls_when_scrapes_meet_different_workers(workers):
    seen = []
    for worker in workers * 2:
        finish(worker)
        seen.append((await scrape(worker)).sum("request_duration_seconds_count"))
    assert seen == [1, 2, 3, 4]


def date_snapshots(moment):
    """Workers judge one another's life by when each last wrote its metrics."""
    for file in shared_folder().iterdir():
        os.utime(file, (moment, moment))


async def test_a_dead_workers_counters_are_kept_and_its_open_runs_are_not(workers):
    dead, living = workers
    dead.open_runs, living.open_runs = 5, 1
    finish(dead)
    await scrape(dead)
    date_snapshots(time.time() + 3600)
    assert (await scrape(living)).sum("open_runs") == 6
    date_snapshots(time.time() - 60)
    page = await scrape(living)
    assert (page.sum("open_runs"), page.sum("requests_total"), page.sum("store_errors_total")) == (1, 1, 2)


async def test_only_calls_that_were_sent_count_towards_a_tools_latency():
    telemetry = Telemetry(lambda: 0)
    steps = [Step("call", "get", 1, 0, 1, status) for status in ("ok", "failed", "cached", "limited", "invalid")]
    telemetry.finish(Report("req_1", steps=steps))
    page = await scrape(telemetry)
    assert (page.sum("tool_calls_total"), page.sum("tool_call_duration_seconds_count")) == (5, 2)
