"""The job cannot tell that it is watched."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from support.cli import ROOT, require, wait_for

pytestmark = pytest.mark.xdist_group("watch")
JOB = ROOT / "benchmarks/training_job.py"
QUICK = ["--seconds", "0", "--steps", "20"]


def numbers(output):
    found = json.loads(next(line for line in output.splitlines() if line.startswith('{"seconds')))
    return found["weights"], found["graphs"]


def test_output_status_and_the_users_own_sitecustomize_pass_through(hound):
    hound.write("own/sitecustomize.py", "import sys; sys.own = 'mine'")
    code = "import sys; print(sys.own, sys.path[1], sys.argv[1:]); print('oh', file=sys.stderr); sys.exit(7)"
    done = hound("watch", "-o", "run", sys.executable, "-c", code, "--json", "-o", env={"PYTHONPATH": "own"})
    assert (done.status, done.stdout) == (7, f"mine {hound.folder / 'own'} ['--json', '-o']\n")
    assert done.stderr.startswith("oh\n") and "status 7" in done.stderr


def test_the_watchers_own_limit_on_threads_does_not_reach_the_job(hound):
    done = hound("watch", "--", "printenv", "OPENBLAS_NUM_THREADS", env={"OPENBLAS_NUM_THREADS": 7})
    assert done.stdout == "7\n"


def test_a_job_without_torch_is_no_pass_and_keeps_no_secret(hound):
    done = hound("watch", "--json", "-o", "run", "--", "sh", "-c", "echo said", "--token=hf_a1b2c3d4e5f6g7h8i9j0k1")
    assert (done.status, done.json["verdict"], done.json["status"], done.stderr) == (0, "inconclusive", 0, "said\n")
    assert not [path for path in hound.folder.rglob("*.*") if b"hf_a1b2c3" in path.read_bytes()]


def test_a_job_that_is_queued_again_runs_and_keeps_the_earlier_result(hound):
    assert [hound("watch", "-o", "run", "--", "sh", "-c", f"exit {n}").status for n in (3, 0)] == [3, 0]
    assert json.loads((hound.folder / "run/earlier-1/result.json").read_text())["status"] == 3


def test_what_a_killed_watcher_left_is_no_part_of_the_next_start(hound):
    hound("watch", "-o", "run", "--", "sh", "-c", "mkdir -p run/hangs/1; kill -9 $PPID")
    hound("watch", "-o", "run", "--", "true")
    assert [path.parent.name for path in hound.folder.rglob("hangs")] == ["earlier-1"]


def test_a_hangup_under_nohup_hides_no_later_crash(hound):
    hound.argv = ["nohup", *hound.argv]
    done = hound("watch", "--json", "--", "sh", "-c", "kill -HUP $PPID; sleep 0.5; exit 3")
    assert (done.status, [each["cause"] for each in done.json["findings"]]) == (3, ["crash"])


@pytest.mark.parametrize(("number", "status"), [(signal.SIGUSR1, 5), (signal.SIGTERM, 143)])
def test_signals_reach_the_job(hound, number, status):
    code = "import signal, sys, time; signal.signal(10, lambda *_: sys.exit(5)); print(flush=True); time.sleep(99)"
    with hound.running("watch", "--", sys.executable, "-c", code) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(60) == status


@pytest.mark.parametrize("before", [[], ["setsid"]], ids=["in the group", "in a group of its own"])
def test_a_signal_reaches_the_job_once_however_it_is_sent(hound, before):
    code = "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [10, 12]); print(flush=True)\n"
    code += "while s.sigwait([10, 12]) == 10: print('got', flush=True)"
    hound.argv = ["setsid", *hound.argv]
    with hound.running("watch", "--", *before, sys.executable, "-c", code) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGUSR1)
        assert process.stdout.readline() == "got\n"
        os.kill(process.pid, signal.SIGUSR2)
        assert (process.stdout.read(), process.wait(60)) == ("", 0)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "Give one of"),
        (["--pid", "1", "--", "true"], "Give one of"),
        (["--", "python train.py"], "separate words"),
        (["--", "A=1", "true"], "env A=1"),
        (["--hang-after", "0", "--", "true"], "positive"),
        (["-o", "a:b", "--", "true"], "PYTHONPATH cannot hold"),
        (["--pid", "99999999"], "no such process"),
    ],
)
def test_bad_input_starts_nothing(hound, arguments, said):
    done = hound("watch", *arguments)
    assert done.status == 2 and said in done.stderr and not list(hound.folder.iterdir())


@pytest.fixture(scope="module")
def bare(launch):
    return numbers(subprocess.run([*launch, "2", "ddp", *QUICK], capture_output=True, text=True, check=True).stdout)


def test_a_healthy_job_gives_the_same_numbers_and_blames_no_rank(hound, launch, bare):
    done = hound("watch", "--json", "--", *launch, 2, "ddp", *QUICK)
    assert (done.status, numbers(done.stderr), done.json["steps"], len(done.json["ranks"])) == (0, bare, 20, 2)
    assert all(each["wait"] > 0 and each["data"] > 0 for each in done.json["ranks"])


def test_the_job_outlives_its_watcher_and_its_run_directory(hound, launch, bare):
    line = [*launch, 2, "ddp", *QUICK, "--fault", "pause", "--at", 9, "--by", 2]
    with hound.running("watch", "--hang-after", 4, "-o", "run", "--", *line) as process:
        wait_for(lambda: list(hound.folder.glob("run/ranks/*.steps")))
        process.kill()
        shutil.rmtree(hound.folder / "run", ignore_errors=True)
        assert numbers(process.stdout.read()) == bare


@pytest.mark.slow
def test_ranks_whose_heartbeats_are_lost_are_not_stopped(hound, launch):
    remove = '(until ls run/ranks/*.steps; do sleep 0.1; done; mv run/ranks gone) > /dev/null 2>&1 & "$@"'
    line = ["sh", "-c", remove, "-", *launch, 2, "ddp", "--seconds", 0.3, "--steps", 35]
    done = hound("watch", "--hang-after", 1, "--stop-on-hang", "-o", "run", *line)
    assert done.status == 0 and (hound.folder / "run/hangs/1").exists()


def test_a_full_disk_neither_stops_the_job_nor_looks_like_a_hang(hound, launch, bare):
    if os.geteuid():
        pytest.skip("needs root, to mount a small disk")
    (hound.folder / "disk").mkdir()
    hound.argv = [
        require("unshare"),
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=2m x disk; "$@"',
        "-",
        *hound.argv,
    ]
    # The ranks are forked outside this mount namespace, so this job imports torch itself.
    job = [sys.executable, JOB, "by-hand", "--seconds", "0.1", "--steps", "50"]
    fill = '(until ls disk/run/ranks/*.steps; do sleep 0.1; done; cat /dev/zero > disk/rest) 2> /dev/null & "$@"'
    variables = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "0",
        "RANK": "0",
        "WORLD_SIZE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    done = hound(
        "watch", "--hang-after", 1, "--stop-on-hang", "-o", "disk/run", "sh", "-c", fill, "-", *job, env=variables
    )
    assert done.status == 0 and numbers(done.stdout) and "No space left" in done.stderr


def test_a_probe_that_fails_leaves_the_job_alone(hound, launch, bare):
    spoil = 'sed -i "s/step.events.append(event)/1 \\/ 0/" run/probe/*/timeline.py; "$@"'
    done = hound("watch", "-o", "run", "sh", "-c", spoil, "-", *launch, 2, "ddp", *QUICK)
    assert (done.status, numbers(done.stdout)) == (0, bare)
    assert "ZeroDivisionError" in done.stderr and "INCONCLUSIVE" in done.stderr


def test_a_compiled_job_has_the_same_graphs_and_numbers(hound, launch):
    line = [*launch, "2", "ddp", *QUICK, "--compile"]
    bare = subprocess.run(line, capture_output=True, text=True, check=True)
    done = hound("watch", "--json", "--", *line)
    assert numbers(done.stderr) == numbers(bare.stdout) and done.json["steps"] == 20
    assert "_benchhound" not in done.stderr and all(each["wait"] > 0 for each in done.json["ranks"])


@pytest.mark.parametrize(
    "line",
    [
        "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2",
        *(
            pytest.param(line, marks=pytest.mark.slow)
            for line in (
                "accelerate launch --multi_gpu --num_processes 2 --main_process_port 29713",
                "mpirun --allow-run-as-root --oversubscribe -n 2 sh -c "
                "RANK=$OMPI_COMM_WORLD_RANK;export\tRANK;python\t$@ -",
            )
        ),
    ],
)
def test_real_launchers_are_wrapped(hound, line):
    variables = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}", "GLOO_SOCKET_IFNAME": "lo"}  # noqa: PTH120
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29714, "WORLD_SIZE": 2} if "mpirun" in line else {}
    done = hound("watch", "--json", "--", *line.split(" "), JOB, "by-hand", *QUICK, env=variables)
    assert (done.status, done.json["steps"], [each["rank"] for each in done.json["ranks"]]) == (0, 20, [0, 1])
