import pytest

from benchhound.backends.clients import Refused
from benchhound.judge.verdict import judge
from benchhound.record import Case, DeviceInfo, Outcome, Plan, Problem, Record, Workload
from benchhound.workflows import take_out

GPU = DeviceInfo("GPU-a", "cuda", 3, "H100")
ENDINGS = {
    "ok": None,
    "lost": Problem(Outcome.LOST, "node_lost", "Gone."),
    "raised": Problem(Outcome.ERROR, "exception", "KeyError."),
    "bug": Problem(Outcome.ERROR, "benchhound_bug", "Oops."),
    "link": Problem(Outcome.ERROR, "bad_link", "Slow."),
    "wrong": Problem(Outcome.WRONG_ANSWER, "wrong_result", "Bad\x1b\x00 sum." + "x" * 500),
}


class Scheduler:
    def __init__(self, refuses=()):
        self.refuses, self.reasons, self.said = refuses, {}, []

    def take_out(self, node, reason):
        if node in self.refuses:
            raise Refused("Access/permission denied")
        self.reasons[node] = reason
        return "done"

    def after(self, endings):
        burn = Workload("burn")
        cases = [Case(f"n{number}/burn", f"n{number}", 0, GPU) for number in range(len(endings))]
        records = [Record.of(case, burn, ENDINGS[ending]) for case, ending in zip(cases, endings, strict=True)]
        take_out.failed_nodes(self, judge(Plan([burn], cases), records), self.said.append)
        return self


@pytest.mark.parametrize(
    ("endings", "taken"),
    [
        ("ok lost raised wrong", ["n2", "n3"]),
        ("raised", ["n0"]),
        ("ok link link bug", []),
        ("raised raised raised lost", []),
        ("raised wrong raised", ["n1"]),
    ],
)
def test_only_failed_nodes_go_and_a_bad_workload_does_not_close_the_cluster(endings, taken):
    assert list(Scheduler().after(endings.split()).reasons) == taken


def test_a_refusal_is_said_and_the_other_nodes_still_go():
    scheduler = Scheduler(refuses=["n0"]).after(["wrong", "wrong"])
    assert scheduler.said[0] == "n0 failed, and is STILL IN SERVICE: Access/permission denied."
    assert scheduler.reasons["n1"] == "benchhound: burn on GPU 3: Bad sum.".ljust(200, "x")
