import os

import pytest

from benchhound.jobs.watch import pacing

MINE, OTHERS = "cpu1", "cpu10"


def rest(monkeypatch, idle_core, cpu_seconds, is_urgent=False):
    """Seconds until the next judging, when asked every 10."""
    now = 0

    def stat(_):
        ticks = now * os.sysconf("SC_CLK_TCK")
        idle = {core: ticks if core == idle_core else ticks // 20 for core in ("cpu0", MINE, OTHERS)}
        lines = [f"{core} {ticks - own} 0 0 {own} 0 0 0 0 0 0" for core, own in idle.items()]
        return "\n".join([f"cpu  0 0 0 {sum(idle.values())} 0 0 0 0 0 0", *lines])

    monkeypatch.setattr(pacing.host, "read", stat)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    budget = pacing.JudgingBudget(now)
    assert budget.allows(now, False)
    budget.spend(now, cpu_seconds)
    while not budget.allows(now := now + 10, is_urgent):
        pass
    return now


@pytest.mark.parametrize(
    ("idle_core", "cpu_seconds", "seconds"),
    [
        (MINE, 0.024, 10),
        (None, 0.024, 50),
        (OTHERS, 0.024, 50),
        (None, 0.5, 120),
        (MINE, 19.9, 1000),
        (None, 19.9, 1000),
    ],
)
def test_a_job_that_leaves_no_core_free_is_judged_less_often(monkeypatch, idle_core, cpu_seconds, seconds):
    assert rest(monkeypatch, idle_core, cpu_seconds) == seconds


def test_a_suspect_gets_its_second_look_at_once(monkeypatch):
    assert rest(monkeypatch, None, 0.024, is_urgent=True) == 10
