"""Discovery and device assignment, over a stub of NVIDIA's driver libraries."""

import json

import pytest
import torch
from support.gpus import uuid

from benchhound.node import host

pytestmark = pytest.mark.bare_node

MASK = "ctx.note(mask=os.environ.get('CUDA_VISIBLE_DEVICES')); passes(ctx)"


def masks(result):
    return {record["device"]: record["facts"]["mask"] for record in result.json["records"]}


def test_every_gpu_runs_at_once_in_its_own_process(hound, stub_driver):
    meet = f"""
    open({str(hound.folder)!r} + '/here-' + os.environ['CUDA_VISIBLE_DEVICES'], 'w').close()
    while sum(name.startswith('here-') for name in os.listdir({str(hound.folder)!r})) < 8: time.sleep(0.01)
    {MASK}"""
    result = hound(
        "run", hound.benchmarks(meet=meet), "--timeout", 60, "--json", env={**stub_driver, "STUB_GPUS": "01234567"}
    )
    assert result.status == 0
    assert masks(result) == {uuid(serial): str(serial) for serial in range(8)}


def test_only_the_gpus_a_scheduler_made_visible_get_work(hound, stub_driver):
    env = {**stub_driver, "STUB_GPUS": "0123", "CUDA_VISIBLE_DEVICES": "3,1"}
    file = hound.benchmarks(mask=MASK)
    assert masks(hound("run", file, "--json", env=env)) == {uuid(3): "3", uuid(1): "1"}
    assert masks(hound("run", file, "-d", "cuda:1", "--json", env=env)) == {uuid(1): "1"}
    assert masks(hound("run", file, "-d", uuid(3), "--json", env=env)) == {uuid(3): "3"}


def test_one_wrong_gpu_is_blamed_alone(hound, stub_driver):
    file = hound.benchmarks(burn="passes(ctx); ctx.verify(os.environ['CUDA_VISIBLE_DEVICES'] != '1', 'wrong sum')")
    env = {**stub_driver, "STUB_GPUS": "765"}
    shown = hound("run", file, "-o", "run", env=env)
    assert f"GPU 1 ({uuid(6)}, 0000:16:00.0): hardware fault" in shown.stdout
    assert [finding["device"] for finding in hound("run", "--resume", "run", "--json").findings] == [uuid(6)]
    summary = json.loads((hound.folder / "run/results-summary.jsonl").read_text())
    assert [summary[f"burn/return_code:{rank}"] for rank in range(3)] == [0, 3, 0]


def test_resuming_finds_gpus_again_by_uuid(hound, stub_driver):
    hound("run", hound.benchmarks(mask=MASK), "-o", "run", env={**stub_driver, "STUB_GPUS": "012"})
    records = hound.folder / "run/records.jsonl"
    records.write_text(next(line for line in records.read_text().splitlines(True) if uuid(2) in line))
    result = hound("run", "--resume", "run", "--json", env={**stub_driver, "STUB_GPUS": "20"})
    assert result.status == 3
    assert [(record["outcome"], record["facts"].get("mask")) for record in result.json["records"]] == [
        ("ok", "1"),
        ("lost", None),
        ("ok", "2"),
    ]


@pytest.mark.parametrize(
    ("trouble", "status", "words"),
    [
        ({"STUB_CUDA_ERROR": 803, "STUB_NVML_ERROR": 18}, 1, "mismatch"),
        ({"STUB_CUDA_ERROR": 802}, 1, "CUDA_ERROR_SYSTEM_NOT_READY"),
        ({"CUDA_VISIBLE_DEVICES": ""}, 3, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_unusable_gpus_never_become_a_quiet_cpu_run(hound, stub_driver, trouble, status, words):
    result = hound("run", "gpu-burn", "--json", env={**stub_driver, "STUB_GPUS": "01", **trouble})
    assert (result.status, result.record["device"]) == (status, "cuda")
    (finding,) = result.findings
    assert finding["kind"] == "setup"
    assert words in finding["message"]


@pytest.mark.bare_node(False)
@pytest.mark.skipif(bool(torch.version.cuda), reason="needs a CPU build of torch")
def test_check_says_once_that_torch_cannot_use_the_gpus(hound, stub_driver):
    result = hound("check", env={**stub_driver, "STUB_GPUS": "01234567"})
    assert result.status == 3
    assert result.stdout.count("built without CUDA") == 1
    assert "8 x Stub A100, 40 GiB" in result.stdout
    assert "No GPU was found" not in result.stdout
    assert len(result.stdout.splitlines()) <= 24


def test_a_driver_installed_where_there_is_no_gpu_is_no_finding(hound, stub_driver):
    result = hound("run", hound.benchmarks(fine="passes(ctx)"), "--json", env={**stub_driver, "STUB_NVML_ERROR": 9})
    assert (result.status, result.record["device"]) == (0, "cpu")


def test_a_gpu_asked_for_by_name_must_be_there(hound, stub_driver):
    result = hound("run", "gpu-burn", "-d", "cuda:5", "--json", env={**stub_driver, "STUB_GPUS": "01"})
    assert (result.status, result.record["outcome"]) == (3, "unsupported")


def test_gpus_are_seen_on_the_bus_without_a_driver(tmp_path):
    slots = [("0x10de", "0x030200"), ("0x10de", "0x068000"), ("0x1002", "0x120000"), ("0x1a03", "0x030000")]
    for number, (vendor, kind) in enumerate(slots):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / "vendor").write_text(vendor + "\n")
        (tmp_path / str(number) / "class").write_text(kind + "\n")
    assert host.gpus_on_bus(tmp_path) == ["NVIDIA", "AMD"]
