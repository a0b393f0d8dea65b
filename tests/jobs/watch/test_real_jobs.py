"""Real ranks over gloo, with a planted fault."""

import json
import sys

import pytest
from support.cli import ROOT, wait_for

from benchhound.jobs.watch import judging
from benchhound.probe.layout import split_rows

pytestmark = pytest.mark.xdist_group("watch")
STOP = ["--json", "--hang-after", 2, "--stop-on-hang", "-o", "run", "--"]
CAUSES = {"other-collective": "mismatch", "sleeps": "hang", "holds-gil": "hang", "stopped": "hang"}
UNTIMED = 377  # a step that is timed only if nearly all are


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def named(result):
    return [(each["cause"], each["ranks"], each["where"]) for each in result["findings"] if each["severity"] == "fail"]


@pytest.mark.parametrize(
    ("layout", "fault"),
    [
        ("pipeline", "sleeps"),
        ("ddp", "holds-gil"),
        ("ddp", "other-collective"),
        ("ddp", "killed"),
        ("by-hand", "raises"),
        *(slow("ddp", fault) for fault in ("sleeps", "stopped", "segfaults", "exits")),
        *(
            slow(layout, fault)
            for layout in ("fsdp", "pipeline", "tensor")
            for fault in ("stopped", "killed", "other-collective")
        ),
    ],
)
def test_the_rank_that_ends_a_job_is_named_alone_with_its_line(hound, launch, line_of, layout, fault):
    line = [*launch, 4, layout, "--fault", fault, "--culprit", 2, "--at", 6, "--seconds", 0]
    done = hound("watch", *STOP, *line, env={"HF_TOKEN": "hf_a1b2c3d4e5f6g7h8i9j0k1"})
    assert (done.status, named(done.json)) == (1, [(CAUSES.get(fault, "crash"), [2], line_of(fault))])
    assert not [path for path in hound.folder.rglob("*.*") if b"hf_a1b2c3" in path.read_bytes()]
    if fault == "sleeps":
        explained = hound("explain", "run", "--json")
        assert (explained.status, explained.json["causes"][0]["ranks"], explained.json["waited"]) == (1, [2], [0, 1, 3])


def test_a_stray_collective_is_named_in_a_step_that_is_not_timed(hound, launch, line_of):
    line = [*launch, 2, "by-hand", "--fault", "other-collective", "--at", UNTIMED, "--seconds", 0, "--steps", 400]
    done = hound("watch", *STOP, *line)
    assert named(done.json) == [("mismatch", [1], line_of("other-collective"))]
    timed = [len(split_rows(path.read_bytes())) for path in hound.folder.glob("run/ranks/*.steps")]
    assert 256 <= min(timed) <= max(timed) < 300


def test_a_rank_that_the_others_gave_up_on_is_named(hound, launch, line_of):
    line = [*launch, 3, "by-hand", "--fault", "sleeps", "--at", 6, "--seconds", 0, "--timeout", 5]
    assert named(hound("watch", "--json", "--", *line).json) == [("hang", [1], line_of("sleeps"))]


def test_an_exception_is_found_though_a_script_hides_its_status(hound, launch, line_of):
    line = [*launch, 2, "by-hand", "--fault", "raises", "--at", 30, "--seconds", 0]
    done = hound("watch", "--json", "--", "sh", "-c", '"$@" | cat', "-", *line)
    assert (done.status, named(done.json)) == (0, [("crash", [1], line_of("raises"))])


def test_a_hang_is_reported_at_once_and_taken_back_if_the_job_goes_on(hound, launch):
    line = [*launch, 2, "ddp", "--fault", "pause", "--by", 8, "--at", 6, "--seconds", 0.01, "--steps", 100]
    with hound.running("watch", "--json", "--hang-after", 2, "-o", "run", "--", *line) as process:
        assert "Rank 1 on" in next(said for said in process.stderr if said.startswith("benchhound:"))
        assert 'benchhound_watch_finding{cause="hang"' in (hound.folder / "run/watch.prom").read_text()
        result = json.loads(process.stdout.read())
    assert result["status"] == 0 and "hang" not in [each["cause"] for each in result["findings"]]


@pytest.mark.parametrize("pause", ["checkpoint", slow("evaluation")])
def test_a_pause_is_no_hang(hound, launch, pause):
    done = hound(
        "watch", *STOP, *launch, 2, "ddp", "--fault", pause, "--by", 6, "--at", 6, "--seconds", 0, "--steps", 9
    )
    assert (done.status, done.json["findings"]) == (0, [])


def test_a_checkpoint_between_two_heartbeats_is_left_out(hound, launch):
    line = [*launch, 2, "ddp", "--fault", "checkpoint", "--by", 1, "--at", 6, "--seconds", 0, "--steps", 20]
    hound("watch", "-o", "run", "--", *line)
    table = judging.stored(hound.folder / "run").speed.steps
    assert table.seconds[~table.ordinary].max() >= 1


@pytest.mark.parametrize(
    ("layout", "fault", "cause"),
    [
        ("ddp", "slow-input", "input"),
        ("pipeline", "slow", "straggler"),
        *(slow(layout, "slow", "straggler") for layout in ("fsdp", "tensor", "trainer", "by-hand")),
    ],
)
def test_a_slow_rank_is_named_alone(hound, launch, layout, fault, cause):
    line = [*launch, 4, layout, "--fault", fault, "--by", 14, "--seconds", 0.015, "--steps", 20]
    result = hound("watch", "--json", "--", *line).json
    assert [each for each in named(result) if each[0] != "slowdown"] == [(cause, [1], None)]


def test_ranks_that_outnumber_the_cores_get_no_cost(hound, launch):
    job = ["ddp", "--real", "--timed", "--one-core", "--seconds", 0.02, "--steps", 20]
    result = hound("watch", "--json", "--", *launch, 2, *job, "--fault", "slow-input", "--by", 8).json
    (finding,) = (each for each in result["findings"] if each["cause"] == "input" and each["ranks"])
    assert (finding["ranks"], finding["cost"]) == ([1], None)
    assert "compete for cores" in finding["cost_doubt"]


def test_a_slow_rank_is_told_while_the_job_runs(hound, launch):
    line = [*launch, 2, "ddp", "--fault", "slow", "--by", 14, "--seconds", 0.015, "--steps", 600]
    with hound.running("watch", "--hang-after", 8, "-o", "run", "--", *line) as process:
        assert "Rank 1 on" in next(said for said in process.stderr if said.startswith("benchhound:"))
        gauges = (hound.folder / "run/watch.prom").read_text()
        process.terminate()
        process.communicate()
    assert 'benchhound_watch_finding{cause="straggler"' in gauges and "benchhound_watch_running{} 1" in gauges


def test_a_job_that_was_not_wrapped_is_looked_at_from_outside(hound, line_of):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    job = [ROOT / "benchmarks/training_job.py", "by-hand", "--fault", "sleeps", "--at", 1, "--seconds", 0, "--says"]
    hound.argv, benchhound = torchrun, hound.argv
    with hound.running("--nproc-per-node", 2, *job, env={"GLOO_SOCKET_IFNAME": "lo"}) as process:
        hound.argv = benchhound
        process.stdout.readline()
        done = hound("watch", "--pid", process.pid, "--hang-after", 1, "--stop-on-hang", "--json")
        process.wait(60)
    assert (done.status, named(done.json)) == (1, [("hang", [1], line_of("sleeps"))])


class TestUnderSlurm:
    @pytest.fixture
    def srun(self, hound, slurm):
        slurm.rig().attach(hound).env.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", GLOO_SOCKET_IFNAME="lo")
        rank = 'RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS exec "$@"'
        job = [sys.executable, ROOT / "benchmarks/training_job.py", "by-hand", "--at", 6, "--seconds", 0]
        yield ["srun", "--nodelist=n2,n3,n4", "--kill-on-bad-exit", "sh", "-c", rank, "-", *job]
        wait_for(lambda: not slurm.jobs())

    @pytest.mark.parametrize("fault", ["holds-gil", *map(slow, ("sleeps", "stopped", "killed", "other-collective"))])
    def test_the_rank_is_named_with_its_node(self, hound, srun, line_of, fault):
        result = hound("watch", *STOP, *srun, "--fault", fault).json
        assert named(result) == [(CAUSES.get(fault, "crash"), [1], line_of(fault))]
        assert (result["findings"][0]["hosts"], result["hosts"]) == (["n3"], ["n2", "n3", "n4"])

    @pytest.mark.slow
    def test_each_node_may_have_a_watcher_of_its_own(self, hound, srun, line_of):
        watch = [*hound.argv[-4:], "watch", *STOP[1:]]
        hound.argv = [*hound.argv[:-4], *srun[:2], *watch, *srun[3:]]
        hound.argv = [*map(str, hound.argv)]
        assert hound("--fault", "sleeps").status == 1
        assert named(json.loads((hound.folder / "run/result.json").read_text())) == [("hang", [1], line_of("sleeps"))]

    @pytest.mark.slow
    def test_a_job_that_was_not_wrapped_is_looked_at_on_every_node(self, hound, slurm, srun, line_of):
        hound.argv, benchhound = hound.argv[:-4], hound.argv
        with hound.running(*srun, "--fault", "sleeps", "--says") as process:
            hound.argv = benchhound
            process.stdout.readline()
            done = hound(
                "watch", "--slurm-job", slurm.jobs()[0].split()[0], "--hang-after", 2, "--stop-on-hang", "--json"
            )
            assert done.status == 1, done.stderr
            process.wait(60)
        assert (named(done.json), done.json["findings"][0]["hosts"]) == ([("hang", [1], line_of("sleeps"))], ["n3"])
