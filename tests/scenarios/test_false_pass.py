"""A failed or empty run is never reported as success."""

import json

import pytest

pytestmark = pytest.mark.bare_node

WORKERS = {
    "exits_silently": ("os._exit(0)", "error"),
    "calls_exit": ("sys.exit(0)", "error"),
    "reports_nothing": ("ctx.verify(True, '')", "error"),
    "verifies_nothing": ("ctx.report('speed', 1.0)", "error"),
    "no_iterations": ("ctx.verify(True, ''); ctx.report('speed', samples=[])", "error"),
    "reads_zero": ("ctx.verify(True, ''); ctx.report('speed', 0)", "error"),
    "gives_nan": ("ctx.verify(True, ''); ctx.report('speed', float('nan'))", "wrong_answer"),
    "one_nan_sample": ("ctx.verify(True, ''); ctx.report('speed', samples=[1, 2, float('nan'), 3])", "wrong_answer"),
    "corrupts_the_last": ("passes(ctx)\nfor i in range(100): ctx.verify(i < 99, 'last is wrong')", "wrong_answer"),
    "swallows_a_failure": ("try: ctx.verify(False, 'wrong')\nexcept Exception: passes(ctx)", "wrong_answer"),
    "nan_as_text": ("ctx.verify(True, ''); ctx.report('speed', 'nan')", "wrong_answer"),
    "one_idle_sample": ("ctx.verify(True, ''); ctx.report('speed', samples=[0, 1, 1])", "error"),
    "wrong_then_dies": ("try: ctx.verify(False, 'wrong')\nfinally: os.abort()", "wrong_answer"),
    "wrong_then_skips": ("try: ctx.verify(False, 'wrong')\nfinally: import absent", "wrong_answer"),
    "dies_after_reporting": ("passes(ctx); os.kill(os.getpid(), signal.SIGSEGV)", "crashed"),
}


def test_no_kind_of_bad_worker_passes(hound):
    file = hound.benchmarks(sound="passes(ctx)", **{name: body for name, (body, _) in WORKERS.items()})
    result = hound("run", file, "--json", "-o", "run")

    assert (result.status, result.json["verdict"]) == (1, "fail")
    outcomes = {name: record["outcome"] for name, record in result.records.items()}
    assert outcomes == {"sound": "ok", **{name: outcome for name, (_, outcome) in WORKERS.items()}}
    report = (hound.folder / "run/report.html").read_text()
    assert all(name in report for name in outcomes)
    summary = json.loads((hound.folder / "run/results-summary.jsonl").read_text())
    assert [name for name in outcomes if summary[f"{name}/return_code"] == 0] == ["sound"]


def test_a_worker_that_fails_to_start(hound):
    file = hound.benchmarks(fine="passes(ctx)")
    file.write_text("raise RuntimeError('no licence server')\n" + file.read_text())
    result = hound("run", file, "--json")
    assert (result.status, result.record["outcome"]) == (1, "error")
    assert "no licence server" in result.record["message"]


def test_a_run_that_is_all_skipped_could_not_tell(hound):
    result = hound("run", hound.benchmarks(needs=["no_such_package"], a="passes(ctx)", b="passes(ctx)"), "--json")
    assert (result.status, result.json["verdict"]) == (3, "inconclusive")
    assert [record["outcome"] for record in result.records.values()] == ["unsupported"] * 2
    assert len(result.findings) == 1


@pytest.mark.parametrize("script", ["exit 0", "echo 'bad magic' >&2; exit 1"])
def test_an_interpreter_that_is_not_python(hound, script):
    python = hound.write("python", f"#!/bin/sh\n{script}\n")
    python.chmod(0o755)
    result = hound("run", "kernel-launch", "--python", python, "--json")
    assert (result.status, result.record["outcome"]) == (3, "lost")
    assert ("bad magic" in result.record["message"]) == ("bad magic" in script)


def test_a_node_whose_every_device_reads_zero(hound, stub_driver):
    file = hound.benchmarks(zero="ctx.verify(True, ''); ctx.report('speed', 0.0)")
    result = hound("run", file, "--json", env={**stub_driver, "STUB_GPUS": "0123"})
    assert result.status == 1
    assert [record["outcome"] for record in result.json["records"]] == ["error"] * 4


@pytest.mark.parametrize("line", ["nan", "-inf", '{"loss": NaN}', '{"steps": [1, 1e999]}'])
def test_a_command_that_prints_no_finite_number(hound, line):
    result = hound("run", "--command", f"echo '{line}'", "--json")
    assert (result.status, result.record["outcome"]) == (1, "wrong_answer")
