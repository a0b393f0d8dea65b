import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchhound.probe import layout


def row(number):
    return layout.ROW.pack(number, 0, *[0] * len(layout.TIMES + layout.READINGS))


def numbers(path):
    return [number for number, _ in layout.split_rows(path.read_bytes())]


@given(st.lists(st.integers(1, 200), min_size=1, max_size=40))
def test_a_log_stays_bounded_and_keeps_the_latest_steps_and_some_from_far_back(tmp_path_factory, batches):
    path, count = tmp_path_factory.mktemp("log") / "steps", 0
    log = layout.StepLog(path, 64, layout.split_rows)
    for size in batches:
        log.append([row(number) for number in range(count + 1, count + size + 1)])
        count += size
    kept = numbers(path)
    assert kept == sorted(set(kept)) and len(kept) <= 64
    assert kept[-24:] == list(range(1, count + 1))[-24:]
    assert kept[0] <= max(1, count / 4)


def test_half_a_step_from_a_full_disk_does_not_spoil_the_next(tmp_path):
    (path := tmp_path / "steps").write_bytes(row(1) + row(2)[:30])
    layout.StepLog(path, 64, layout.split_rows).append([row(3)])
    assert numbers(path) == [1, 3]


def test_long_traces_are_bounded_in_bytes(tmp_path):
    log = layout.StepLog(path := tmp_path / "traces", 64, layout.split_traces)
    for number in range(100):
        log.append([b'%d\t["%s",[]]\n' % (number, b"x" * 1000)], most_bytes=20_000)
    assert path.stat().st_size <= 20_000 and layout.split_traces(path.read_bytes())[-1][0] == 99


@given(st.integers(1, 10**7), st.sampled_from([2, 3, 4, 5, 8, 10, 16]), st.sampled_from([1 / 2, 1 / 4, 1 / 8]))
def test_a_sample_has_its_share_of_each_phase_of_a_period(first, period, share):
    sampled = [layout.is_sampled(first + period * turn, share) for turn in range(400)]
    assert sum(sampled) / 400 == pytest.approx(share, rel=0.2)


def test_thinning_keeps_every_phase_of_a_loader_with_four_workers():
    kept = layout.thinned([(number, b"") for number in range(1, 2000)], 100)
    assert {number % 4 for number, _ in kept[:-100]} == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("ranks", "hang_after", "stepping", "quiet"),
    [(8, 60, 5, 2), (8, 4, 1, 1), (8, 0.1, 0.5, 0.5), (256, 4, 4, 4), (10_000, 60, 15, 15)],
)
def test_heartbeats_are_as_rare_as_the_limit_for_a_hang_allows(ranks, hang_after, stepping, quiet):
    assert [layout.heartbeat_seconds(ranks, hang_after, is_quiet) for is_quiet in (False, True)] == [stepping, quiet]
