"""One benchmark never affects the next."""

import threading

from support.cli import wait_for

OBSERVE = """
import tempfile, torch, torch.distributed
ctx.note(
    dtype=str(torch.get_default_dtype()),
    threads=torch.get_num_threads(),
    group=torch.distributed.is_initialized(),
    variable=os.environ.get("LEAK"),
    holding=hasattr(torch, "held"),
    files=os.listdir() + os.listdir(tempfile.gettempdir()),
    compiled=os.path.exists(os.environ["TORCHINDUCTOR_CACHE_DIR"]),
)
passes(ctx)
"""

POLLUTE = """
import tempfile, torch, torch.distributed
torch.set_default_dtype(torch.float64)
torch.set_num_threads(7)
torch.held = torch.ones(10_000_000)
os.environ["LEAK"] = "yes"
os.makedirs(os.environ["TORCHINDUCTOR_CACHE_DIR"])
tempfile.mkstemp()
torch.distributed.init_process_group("gloo", init_method="file://" + os.path.abspath("store"), rank=0, world_size=1)
passes(ctx)
"""


def test_a_benchmark_sees_the_same_alone_and_after_another(hound):
    file = hound.benchmarks(["torch"], pollute=POLLUTE, observe=OBSERVE)
    alone = hound("run", f"{file}:observe", "-d", "cpu", "--json")
    after = hound("run", file, "-d", "cpu", "--json", env={"GLOO_SOCKET_IFNAME": "lo"})
    assert after.status == 0
    assert after.records["observe"]["facts"] == alone.record["facts"]


def test_repeats_are_new_interpreters_and_other_cases_share_one_import(hound):
    note = "ctx.note(had_torch='torch' in sys.modules, pid=os.getpid()); passes(ctx)"
    file = hound.benchmarks(["torch"], a=note, b=note)
    for flags, had_torch, processes in (([], True, 2), (["--repeat", 2], False, 4)):
        facts = [record["facts"] for record in hound("run", file, "-d", "cpu", *flags, "--json").json["records"]]
        assert {fact["had_torch"] for fact in facts} == {had_torch}
        assert len({fact["pid"] for fact in facts}) == processes


def test_a_gpu_that_stays_busy_delays_the_next_case_without_failing_it(hound, stub_driver):
    busy, log = hound.folder / "busy", hound.folder / "run/records.jsonl"
    file = hound.benchmarks(
        burn=f"open({str(busy)!r}, 'w').close(); passes(ctx)",
        after=f"ctx.note(saw_busy=os.path.exists({str(busy)!r})); passes(ctx)",
    )
    with hound.start(
        "run", file, "-o", "run", env={**stub_driver, "STUB_GPUS": "0", "STUB_BUSY_FILE": busy}
    ) as process:
        wait_for(log.exists)
        threading.Timer(1.5, busy.unlink).start()
        process.communicate()
    facts = hound("run", "--resume", "run", "--json").records["after"]["facts"]
    assert process.returncode == 0
    assert (facts["saw_busy"], facts["was_busy"], facts["other_processes"]) == (False, False, [])
