from hypothesis import given
from hypothesis import strategies as st

from benchhound.judge.halving import Observation, Probe, next_step


def search(count, result_of):
    seen = []
    while isinstance(step := next_step(count, seen), Probe):
        seen.append(Observation(step.index, result_of(step.index)))
    return step, seen


@given(st.data(), st.integers(2, 200))
def test_the_answer_is_the_narrowest_that_untestable_commits_allow(data, count):
    culprit = data.draw(st.integers(1, count - 1))
    untestable = data.draw(st.sets(st.integers(0, count - 1))) - {0, count - 1}
    answer, seen = search(count, lambda index: None if index in untestable else str(index < culprit))
    testable = sorted(set(range(count)) - untestable)
    assert answer.last_good == max(index for index in testable if index < culprit)
    assert answer.first_bad == min(index for index in testable if index >= culprit)
    assert untestable or len({each.index for each in seen}) <= count.bit_length() + 2


def test_a_result_that_does_not_repeat_names_nobody():
    results = iter(["good", "bad", "good", "good"])
    assert search(10, lambda _: next(results))[0].status == "inconclusive"
