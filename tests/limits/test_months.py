"""Limits by calendar month."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from gateway.auth.keys import Keys
from gateway.limits import Estimate, Limits, OverLimit, Tokens
from gateway.limits.calendar import Calendar
from tests.limits.helpers import config, meter_of


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("zone", "month", "ends"),
    [
        ("UTC", "2027-12", "2028-01-01T00:00"),
        ("UTC", "2028-02", "2028-03-01T00:00"),
        ("Europe/Berlin", "2027-03", "2027-03-31T22:00"),  # summer time began three days before
        ("Europe/Berlin", "2027-10", "2027-10-31T23:00"),  # its last day has 25 hours
        ("Pacific/Kiritimati", "2027-01", "2027-01-31T10:00"),
        ("Asia/Kathmandu", "2027-01", "2027-01-31T18:15"),
        ("America/Asuncion", "2023-09", "2023-10-01T04:00"),  # midnight is skipped
        ("America/Havana", "2026-10", "2026-11-01T04:00"),  # midnight comes twice
        ("America/St_Johns", "2009-10", "2009-11-01T02:30"),  # a minute later, it was October 31 again
    ],
)
def test_a_month_ends_at_its_zones_midnight(zone, month, ends):
    calendar, end = Calendar(zone), at(ends)
    for before in (28 * 86_400 - 3600, 86_400, 1):
        assert (calendar.day(end - before).month, calendar.day(end - before).month_end) == (month, end)
    assert {Calendar(zone).day(end + after).date.day for after in (0, 120, 3700, 7300)} == {1}


async def test_a_month_is_full_until_it_ends_and_a_round_counts_where_it_began(store, monkeypatch):
    clock = SimpleNamespace(time=lambda: at("2027-03-31T21:59"))
    for module in ("calendar", "rules"):
        monkeypatch.setattr(f"gateway.limits.{module}.time", clock)
    settings = config(limits={"tokens": "100/month", "requests": "1/month"}, timezone="Europe/Berlin")
    await (open_round := meter_of(settings, store)).admit(Estimate(10, 50), ["up/m"])
    with pytest.raises(OverLimit) as refused:
        await meter_of(settings, store).admit(Estimate(10, 50), ["up/m"])
    assert refused.value.retry_after == 60

    clock.time = lambda: at("2027-03-31T22:00")
    open_round.spent("up/m", Tokens(10, 80))
    open_round.close()
    await meter_of(settings, store).admit(Estimate(10, 90), ["up/m"])
    for moment, used, reset in (("2027-03-31T22:00", [1, 100], 30 * 86_400), ("2027-03-31T21:59", [1, 90], 60)):
        clock.time = lambda moment=moment: at(moment)
        rows = await Limits(settings, store).standing(Keys(settings).by_name.values())
        assert ([row["used"] for row in rows], rows[0]["reset"]) == (used, reset)
