"""From two results to the culprit, as TorchBench's users go about it."""

import json

import pytest
import yaml
from support.repository import Repo, snapshot
from support.torchbench import DETECTOR, project, write_userbenchmark

# Like a build of PyTorch, each commit says which it is.
TORCH_OF_THIS_COMMIT = """
import pathlib, subprocess, torch
here = pathlib.Path(__file__).parent
torch.version.git_version = subprocess.getoutput(f"git -C '{here}' rev-parse HEAD")
"""
BREAK_LINEAR = """
def linear(*arguments):
    raise RuntimeError("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`")
torch.nn.functional.linear = linear
"""
KEY = (
    "model=llama_v2_7b_16h, test=eval, device=cpu, bs=None, extra_args=['--accuracy', '--size', 'tiny'], "
    "metric=accuracy"
)


@pytest.fixture
def pytorch(tmp_path):
    return Repo(tmp_path / "repos/pytorch")


def test_the_commit_that_breaks_llama_is_named_under_torchbenchs_key(hound, pytorch):
    start = pytorch.commit({"sitecustomize.py": TORCH_OF_THIS_COMMIT}, time="2023-11-15T19:55:47+0000")
    culprit = pytorch.commit({"sitecustomize.py": TORCH_OF_THIS_COMMIT + BREAK_LINEAR}, time="2023-11-15T20:01:00-0800")
    end = pytorch.commit({"README": "unrelated"})
    for commit, name in ((start, "a.json"), (end, "b.json")):
        pytorch.git("checkout", "--quiet", commit)
        arguments = f"test_bench llama_v2_7b_16h -t eval --accuracy --size tiny -d cpu --output {name}".split()
        ran = hound("torchbench", "run_benchmark.py", *arguments, env={"PYTHONPATH": pytorch.path})
        assert ran.status == 0, ran.stderr
        assert ran.stdout.startswith("Running TorchBenchModelConfig(name='llama_v2_7b_16h', test='eval', device='cpu'")
    assert json.loads(ran.stdout.partition("[done]")[2])["metrics"] == {KEY: "eager_1st_run_fail"}

    github = {"GITHUB_ENV": hound.folder / "env"}
    hound("torchbench", "regression_detector.py", "--control", "a.json", "--treatment", "b.json", "--output", "r.yaml")
    flags = "--work-dir . --torch-repos-path repos --config r.yaml --output result.json --skip-update pytorch"
    found = hound("torchbench", "bisection.py", *flags.split(), env=github)

    assert found.status == 0, found.stdout + found.stderr
    result = json.loads((hound.folder / "result.json").read_text())
    assert (result["target_repo"], result["start"], result["end"]) == ("pytorch", start, end)
    (pair,) = result["result"]
    assert (pair["commit1"], pair["commit1_time"]) == (start[:10], "2023-11-15 19:55:47 +0000")
    assert (pair["commit2"], pair["commit2_time"]) == (culprit[:10], "2023-11-15 20:01:00 -0800")
    assert pair["commit1_digest"]["metrics"] == {KEY: "pass"}
    environ = {"pytorch_git_version": culprit, "pytorch_version": result["end_version"]}
    assert pair["commit2_digest"] == {"name": "test_bench", "environ": environ, "metrics": {KEY: "eager_1st_run_fail"}}
    assert f"Treatment PyTorch commit: {end}\n" in (hound.folder / "gh-issue.md").read_text()
    expected = f"TORCHBENCH_BISECTION_COMMIT_FOUND_OR_FAILED='{result['end_version']}'\n"
    assert github["GITHUB_ENV"].read_text() == expected


def test_a_users_own_folder_and_detector_decide_what_is_searched(hound, pytorch):
    write_userbenchmark(hound.folder / "repos/benchmark", detector=DETECTOR)
    for number in range(5):  # the step that matters is under the search's usual 3%
        pytorch.commit(project(step_time=102 if number >= 3 else 100, ignored_time=5 if number else 1))
    root, files = hound.folder / "repos/benchmark", []
    for commit in (pytorch.commits[0], pytorch.commits[-1]):
        pytorch.git("checkout", "--quiet", commit)
        env = {"PYTHONPATH": pytorch.path, "COMMIT": commit, "PYTHONDONTWRITEBYTECODE": 1}
        ran = hound("torchbench", "run_benchmark", "mine", cwd=root, env=env)
        assert (ran.status, ran.stdout) == (0, "measured step_time ignored_time\n")
        (saved,) = root.glob(".userbenchmark/mine/metrics-20????????????.json")
        files.append(saved.rename(root / f"{commit}.json"))
    hound("torchbench", "regression_detector", "--control", files[0], "--treatment", files[1], cwd=root)
    (config,) = root.glob(".userbenchmark/mine/regression-*.yaml")
    assert list(yaml.safe_load(config.read_text())["details"]) == ["step_time"]
    before = snapshot(pytorch.path)

    found = hound("torchbench", "bisection", "--torch-repos-path", "repos", "--config", config, "--output", "r.json")

    assert found.status == 0, found.stdout + found.stderr
    (pair,) = json.loads((hound.folder / "r.json").read_text())["result"]
    assert (pair["commit2"], pair["commit2_digest"]["metrics"]) == (pytorch.commits[3][:10], {"step_time": 102})
    assert snapshot(pytorch.path) == before


def one_command(hound, repo, *more):
    ends = ("--start-commit", repo.commits[0], "--end-commit", repo.commits[-1])
    ran = hound("torchbench", "bisection", *ends, "--userbenchmark", "mine", "--work-dir", "work", *more)
    return ran, json.loads((hound.folder / "work/bisect-output.json").read_text())


def test_a_companions_commit_is_blamed_on_the_companion_and_the_search_resumes(hound, pytorch):
    write_userbenchmark(hound.folder)
    vision = Repo(hound.folder / "repos/vision")
    vision.commit({"vision.py": "STATUS = 'pass'"}, time="2024-01-01T00:00:00+0000")
    pytorch.commit(project(status="__import__('vision').STATUS"), time="2024-01-02T00:00:00+0000")
    culprit = vision.commit({"vision.py": "STATUS = 'fail'"}, time="2024-01-03T00:00:00+0000")
    pytorch.commit(time="2024-01-04T00:00:00+0000")
    flags = ("--torch-repos-path", "repos", "--userbenchmark-args", "--note=x", "--debug")

    ran, result = one_command(hound, pytorch, *flags)
    (log,) = hound.folder.glob("work/search-*/observations.jsonl")
    observed = log.read_text()

    (pair,) = result["result"]
    assert (ran.status, pair["repository"]) == (0, "vision")
    assert (pair["commit1"], pair["commit2"]) == (vision.commits[0][:10], culprit[:10])
    assert pair["commit2_digest"]["environ"]["note"] == "x"
    assert one_command(hound, pytorch, *flags)[1] == result
    assert [each.read_text() for each in hound.folder.glob("work/search-*/observations.jsonl")] == [observed]


def test_a_range_is_no_success_and_names_no_culprit(hound, repo):
    write_userbenchmark(hound.folder)
    repo.commit(project(status="'pass'") | {"build.sh": "true"})
    repo.commit({"build.sh": "false"})
    repo.commit(project(status="'fail'") | {"build.sh": "true"})
    build = "sh build.sh && cp project.py \"$VIRTUAL_ENV\"/lib/*/site-packages"

    ran, result = one_command(hound, repo, "--repo", repo.path, "--build", build)

    assert (ran.status, result["status"], result["result"]) == (3, "range", [])
    assert result["ranges"][0]["candidates"] == repo.commits[1:]
    assert "successful" not in ran.stdout
    assert not (hound.folder / "gh-issue.md").exists()


def test_bisect_writes_torchbenchs_form_on_request(hound, repo):
    commits = [repo.commit({"answer": answer}) for answer in ('{"a": "x"}', '{"a": "x"}', '{"a": "y"}')]

    ran = hound("bisect", *repo.ends, "--command", "cat answer", "--torchbench-json", "new/result.json")

    result = json.loads((hound.folder / "new/result.json").read_text())
    (pair,) = result["result"]
    assert (ran.status, result["target_repo"], result["start"], result["end"]) == (0, "project", *commits[::2])
    assert (pair["commit1"], pair["commit2"]) == (commits[1][:10], commits[2][:10])
    assert [pair[f"commit{n}_digest"]["metrics"]["command/a"] for n in (1, 2)] == ["x", "y"]
