import numpy as np
import pytest
import simulated_runs
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from support.cli import ROOT

import benchhound
from benchhound.jobs.watch import judging, view
from benchhound.jobs.watch.speed import peers
from benchhound.jobs.watch.speed.steps import ROW
from benchhound.probe import layout
from benchhound.report import formats


def noisy(ranks=16, steps=120, noise=0.02, seed=0):
    return 0.1 * np.random.default_rng(seed).lognormal(0, noise, (ranks, steps))


def only(rank, value, otherwise=0.0):
    return np.where(np.arange(16) == rank, value, otherwise)[:, None]


@pytest.fixture
def judge(tmp_path):
    def judge(compute, **more):
        simulated_runs.data_parallel(tmp_path, compute, **more)
        return view.to_json(judging.stored(tmp_path))

    return judge


def found(result, *keys):
    return [tuple(each[key] for key in keys) for each in result["findings"]]


def test_a_healthy_job_passes(judge):
    result = judge(noisy())
    assert (result["verdict"], result["findings"], result["hosts"]) == ("pass", [], ["gpu0", "gpu1"])


@pytest.mark.parametrize("factor", [1.1, 1.5, 14])
def test_a_slow_rank_is_named_with_what_mending_it_would_save(judge, tmp_path, factor):
    healthy = simulated_runs.data_parallel(tmp_path / "healthy", noisy())
    result = judge(noisy() * only(9, factor, 1))
    (finding,) = result["findings"]
    assert (result["verdict"], finding["cause"], finding["ranks"], finding["hosts"]) == (
        "fail",
        "straggler",
        [9],
        ["gpu1"],
    )
    assert finding["cost"] == pytest.approx(1 - healthy / result["step_seconds"], abs=0.01)
    assert finding["next_step"].endswith("benchhound check -l gpu1")


@pytest.mark.parametrize(
    ("columns", "is_given"),
    [
        ({"queued": 0.035 * 0.155}, False),  # of its step
        ({"queued": 0.025 * 0.155}, True),
        ({"queued": np.repeat([0, 0.02], 8)[:, None]}, False),  # on its host
        ({"queued": np.repeat([0.02, 0], 8)[:, None]}, True),
        ({"cores": "7f"}, False),  # for eight ranks: nobody waits as long as it is late
        ({"queued": only(9, 0.05)}, True),  # it alone waits, which is the fault
        ({"queued": 0.02, "cpu": 0.002}, True),  # for other programs, since the ranks hardly compute
        ({"queued": 0.02, "gpu": 0}, True),
    ],
)
def test_ranks_that_wait_for_each_others_cores_get_no_cost(judge, columns, is_given):
    result = judge(noisy() * only(9, 1.5, 1), **columns)
    assert found(result, "severity", "ranks", "cost") == [
        ("fail", [9], pytest.approx(0.3, abs=0.02) if is_given else None)
    ]
    assert (result["findings"][0]["cost_doubt"] is None) == (result["slowdown"] is not None) == is_given


def test_a_rank_that_is_alone_competes_with_none(judge):
    result = judge(noisy(1), data=0.1, queued=0.02)
    assert (found(result, "cost"), result["slowdown"]) == ([(pytest.approx(0.49, abs=0.02),)], pytest.approx(1))


def test_a_slowdown_keeps_its_cost_since_that_was_measured(judge):
    result = judge(noisy() * (1 + only(9, 0.5) * (np.arange(120) >= 60)), queued=0.02)
    assert found(result, "cause", "cost") == [("straggler", None), ("slowdown", pytest.approx(0.3, abs=0.02))]


def layer_by_layer(folder, compute, transfers, gpu=None):
    """`compute` is ranks by steps by layers. Each layer ends in a collective, as under FSDP."""
    ends = np.cumsum(compute.max(axis=0) + transfers, axis=1)
    numbers, layers = np.arange(1, len(ends) + 1), range(compute.shape[2])
    events = [event for at in layers for event in (f"allgather 0/0/{len(compute)}", f"wait {2 * at}")]
    for rank, own in enumerate(compute):
        called = ends - compute.max(axis=0) - transfers + own
        moments = np.stack([called, called, called, ends], axis=2).reshape(len(ends), -1)
        traces = [(number, events, [*each, each[-1]]) for number, each in zip(numbers, moments, strict=True)]
        columns = {"seconds": ends[:, -1], "wait": ends[:, -1] - own.sum(axis=1)}
        simulated_runs.write_rank(folder, rank, len(compute), "host", numbers, columns, traces, gpu=gpu)
    return view.to_json(judging.stored(folder))


@pytest.mark.parametrize(
    ("stalls", "slow_layers", "gpu", "is_given"),
    [
        (0, 10, None, True),
        (0.004 * (np.arange(60) % 4 == 0), 10, None, False),
        (0.004 * (np.arange(60) % 4 == 0), 1, None, True),  # the other calls are made together already
        (0.004 * (np.arange(60) % 4 == 0), 10, 0, True),
        (0.1 * (np.arange(60) == 30), 10, None, True),  # one hiccup
    ],
)
def test_calls_that_stall_and_would_be_made_together_get_no_cost(tmp_path, stalls, slow_layers, gpu, is_given):
    compute, transfers = noisy(2, 600, 0.002).reshape(2, 60, 10) / 10, np.full((60, 10), 0.0005)
    compute[1, :, :slow_layers] += 0.02 / slow_layers
    transfers[:, 3] += stalls
    result = layer_by_layer(tmp_path, compute, transfers, gpu)
    cost = pytest.approx(0.02 / result["step_seconds"], abs=0.01) if is_given else None
    assert found(result, "severity", "ranks", "cost") == [("fail", [1], cost)]


def test_a_cost_that_is_withheld_is_shown_nowhere_and_leaves_the_finding(judge, tmp_path):
    judge(noisy() * only(9, 1.5, 1), queued=0.02)
    page = view.describe(judging.stored(tmp_path))
    html, metrics = (b"".join(formats.render(page, name)).decode() for name in ("html", "prometheus"))
    assert "cannot tell what mending it would save: the ranks compete" in html and "Mending it would save" not in html
    assert "benchhound_watch_finding{" in metrics and "benchhound_watch_cost{" not in metrics
    assert {each["severity"] for each in benchhound.compare(tmp_path, tmp_path)["findings"]} == {"warning"}


def test_a_host_that_is_half_of_the_job_is_one_finding(judge):
    assert found(judge(noisy() * np.repeat([1, 1.2], 8)[:, None]), "ranks", "hosts") == [([*range(8, 16)], ["gpu1"])]


@pytest.mark.parametrize(
    ("columns", "reason", "kind"),
    [
        ({"cpu": 0.1}, "host_stall", "unknown"),
        ({}, "slow_rank", "unknown"),
        ({"gc": only(3, 0.03)}, "garbage_collection", "software"),
        ({"queued": only(3, 0.03)}, "busy_cpu", "setup"),
        ({"gpu": 0}, "slow_compute", "unknown"),
        ({"gpu": 0, "gpu_usage": 99, "queued": only(3, 0.03)}, "slow_compute", "unknown"),
        ({"gpu": 0, "gpu_usage": only(3, 75, 99)}, "host_stall", "unknown"),
        (
            {"gpu": 0, "gpu_throttle": only(3, 0x40, 0x4), "gpu_temperature": 90, "gpu_sm_clock": 900},
            "throttled",
            "hardware",
        ),
    ],
)
def test_it_says_what_makes_a_rank_slow(judge, columns, reason, kind):
    assert found(judge(noisy() + only(3, 0.03), **columns), "reason", "kind", "ranks") == [(reason, kind, [3])]


def test_a_loader_that_stalls_now_and_then_is_its_ranks(judge):
    data = only(5, 0.5) * (np.arange(400) % 12 == 0)
    assert found(judge(noisy(steps=400), data=data), "cause", "ranks") == [("input", [5])]


def test_a_loader_that_is_slow_everywhere_is_no_ranks(judge):
    result = judge(noisy(), data=0.1)
    assert found(result, "cause", "severity", "ranks", "cost") == [
        ("input", "warning", [], pytest.approx(0.48, abs=0.02))
    ]


def test_uneven_work_is_no_nodes_fault(judge):
    result = judge(noisy(noise=0.3))
    assert found(result, "reason", "severity", "ranks") == [("uneven_work", "warning", [])]
    assert result["verdict"] == "inconclusive"


@pytest.mark.parametrize(("gpu", "reason"), [(None, "busy_cpu"), (0, "uneven_work")])
def test_ranks_that_take_turns_on_the_cores_do_not_have_uneven_work(judge, gpu, reason):
    queued = 0.05 * (np.random.default_rng(0).random((16, 120)) < 0.5)
    result = judge(noisy() + queued, queued=queued, cpu=0.1, gpu=gpu)
    assert found(result, "reason", "severity", "ranks") == [(reason, "warning", [])]


def test_the_rank_that_saves_checkpoints_is_not_slow(judge):
    saves = only(0, 1) * (np.arange(120) % 4 == 0)
    assert judge(noisy() + saves, paused=saves)["findings"] == []


def test_a_rank_that_turns_slow_late_is_named_with_the_step(judge):
    result = judge(noisy(steps=500) * (1 + only(2, 0.3) * (np.arange(1, 501) >= 460)))
    assert found(result, "cause", "ranks", "step") == [("straggler", [2], 460), ("slowdown", [2], 460)]


@pytest.mark.parametrize(
    ("part", "reason"), [("compute", "job_slowed"), ("data", "slow_input"), ("transfer", "slow_transfers")]
)
def test_a_slowdown_of_all_ranks_is_laid_on_the_part_that_grew(judge, part, reason):
    parts = {"compute": noisy(), "data": 0.0, "transfer": 0.005}
    result = judge(**parts | {part: parts[part] + 0.02 * (np.arange(1, 121) >= 70)})
    assert found(result, "cause", "reason", "ranks", "step") == [("slowdown", reason, [], 70)]


def test_a_sampled_step_stands_for_those_around_it(tmp_path):
    numbers = np.arange(1, 2001)
    simulated_runs.data_parallel(tmp_path, noisy(steps=2000) * (1 + only(2, 1) * (abs(numbers - 1300) < 250)))
    whole = view.to_json(judging.stored(tmp_path))
    for path in tmp_path.glob("ranks/*.steps"):
        np.fromfile(path, ROW)[(numbers <= 256) | layout.is_sampled(numbers, 0.1)].tofile(path)

    sampled = judging.stored(tmp_path)

    table, result = sampled.speed.steps, view.to_json(sampled)
    assert result["step_seconds"] == pytest.approx(whole["step_seconds"], rel=0.02)
    assert [table.numbers[steps[0]] for steps in table.spans(4)] == pytest.approx([2, 500, 1000, 1500], abs=20)
    assert found(result, "ranks", "step") == [([2], pytest.approx(1050, abs=20))]


def test_a_job_that_speeds_up_has_not_slowed_down(judge):
    assert judge(noisy() * np.where(np.arange(120) < 30, 2, 1))["findings"] == []


def test_a_group_whose_transfers_are_slow_is_laid_on_its_host(judge):
    result = judge(noisy(32), groups=4, transfer=np.array([[0.02], [0.02], [0.06], [0.02]]))
    assert found(result, "reason", "hosts", "cost") == [("slow_transfers", ["gpu2"], pytest.approx(0.24, abs=0.02))]


@pytest.mark.parametrize("lost", [layout.STEPS, layout.STATUS])
def test_a_rank_that_was_not_timed_leaves_no_pass(judge, tmp_path, lost):
    judge(noisy())
    (tmp_path / layout.RANKS / f"gpu0.4{lost}").unlink()
    assert "Only 15 of 16 ranks" in view.to_json(judging.stored(tmp_path))["doubt"]


@pytest.mark.parametrize("steps", [1, 2, 9])
def test_a_few_steps_are_no_pass(judge, steps):
    assert judge(noisy(steps=steps))["verdict"] == "inconclusive"


@settings(max_examples=25)
@given(st.sampled_from([layout.STEPS, layout.TRACES, layout.STATUS]), st.integers(0, 4000), st.binary(max_size=200))
def test_a_damaged_file_blames_no_rank(tmp_path_factory, suffix, kept, junk):
    simulated_runs.data_parallel(folder := tmp_path_factory.mktemp("run"), noisy(4, 40))
    for path in [folder / layout.RANKS / f"gpu0.{kept % 2}{suffix}"]:
        path.write_bytes(path.read_bytes()[:kept] + junk)
    watched = judging.stored(folder)
    assert not [each for each in view.to_json(watched)["findings"] if each["ranks"]]


def test_without_traces_the_cost_comes_from_the_steps(judge, tmp_path):
    traced = judge(noisy() * only(9, 1.5, 1))["findings"][0]["cost"]
    for path in tmp_path.rglob(f"*{layout.TRACES}"):
        path.unlink()
    assert judging.stored(tmp_path).findings[0].cost == pytest.approx(traced, abs=0.01)


@given(st.integers(2, 12), st.integers(10, 80), st.floats(0, 0.2), st.floats(0, 1), st.integers(0, 99))
def test_a_slow_rank_that_gets_slower_is_still_slow(ranks, steps, noise, more, seed):
    def is_named(excess):
        values = noisy(ranks, steps, noise, seed)
        values[0] += excess
        return peers.excess(values).slow(0.1, 0.001)[0]

    assert is_named(0.02 + more) >= is_named(0.02)


@pytest.mark.parametrize(
    ("slower", "changes"),
    [
        ({}, []),
        ({"data": 0.02}, ["input_time", "step_time"]),
        ({"transfer": 0.03}, ["communication_time", "step_time"]),
    ],
)
def test_two_watched_runs_are_compared(tmp_path, slower, changes):
    simulated_runs.data_parallel(tmp_path / "a", noisy(), data=0.001)
    simulated_runs.data_parallel(tmp_path / "b", noisy(seed=1), **{"data": 0.001} | slower)
    result = benchhound.compare(tmp_path / "a", tmp_path / "b")
    assert result["verdict"] == ("fail" if changes else "pass")
    assert sorted(each["metric"] for each in result["changes"]) == changes


def test_a_run_of_format_2_opens_whole():
    result = view.to_json(judging.stored(ROOT / "tests/store/formats/watch-2"))
    assert found(result, "cause", "ranks", "where")[0] == ("hang", [1], "/home/user/train.py:85")
    assert (result["steps"], result["status"], len(result["ranks"])) == (14, 143, 2)


def test_the_reports_show_the_rank_and_keep_a_hosts_name_as_text(judge, tmp_path):
    judge(noisy() * only(9, 1.5, 1), gpu=0, gpu_usage=99)
    status = tmp_path / layout.RANKS / "gpu1.9.json"
    status.write_text(status.read_text().replace("gpu1", '<b>\\"'))
    page = view.describe(judging.stored(tmp_path))
    html, metrics = (b"".join(formats.render(page, name)).decode() for name in ("html", "prometheus"))
    assert "rank 9 on &lt;b&gt;" in html and "<svg" in html and "99 %" in html
    series = {family.name: family.samples for family in text_string_to_metric_families(metrics)}
    assert [(each.labels["rank"], each.labels["host"]) for each in series["benchhound_watch_cost"]] == [("9", '<b>"')]
    assert len(series["benchhound_watch_step_seconds"]) == 3 * 16
