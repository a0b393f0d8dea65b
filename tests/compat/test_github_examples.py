"""The action and the workflows that users copy."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.cli import ROOT, require
from support.torchbench import project, write_userbenchmark

EXAMPLES = ROOT / "examples/github"
ACTION = yaml.safe_load((EXAMPLES / "actions/benchhound/action.yml").read_text())
STEPS = ACTION["runs"]["steps"]


def test_actionlint_passes_them(repo):
    require("shellcheck")  # without it, actionlint passes over the scripts in silence
    shutil.copytree(EXAMPLES, repo.path / ".github")
    # It reads no composite action's steps, so they are also given to it as a workflow's.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "self-hosted", "steps": STEPS}
    as_workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}
    (repo.path / ".github/workflows/action.yml").write_text(yaml.safe_dump(as_workflow))

    linted = subprocess.run([require("actionlint"), "-verbose"], cwd=repo.path, capture_output=True, text=True)

    assert linted.returncode == 0, linted.stdout
    assert "Found 0 errors in 3 files" in linted.stderr


def test_no_script_has_an_expression_and_the_state_is_always_uploaded():
    jobs = [job for path in EXAMPLES.glob("workflows/*") for job in yaml.safe_load(path.read_text())["jobs"].values()]

    assert not [step for each in (ACTION["runs"], *jobs) for step in each["steps"] if "${{" in step.get("run", "")]
    assert all(any(step.get("uses") == "./.github/actions/benchhound" for step in job["steps"]) for job in jobs)
    assert [step["if"] for step in STEPS if "upload-artifact" in step.get("uses", "")] == ["always()"]


@pytest.mark.parametrize(("script", "status"), [("bisection", 0), ("nightly", 3)])
def test_the_actions_script_runs_and_its_inputs_stay_text(hound, repo, script, status):
    write_userbenchmark(hound.folder)
    start, end = (repo.commit(project(status=repr(each))) for each in ("pass", "fail"))
    note, state = "$(touch x); `touch x` *", hound.folder / "the state"
    inputs = {name: each.get("default") for name, each in ACTION["inputs"].items()}
    inputs |= {"script": script, "start_commit": start, "end_commit": end, "repo": repo.path, "state_dir": state}
    inputs |= {"userbenchmark": "mine", "userbenchmark_args": f"--note '{note}'"}
    env = {name: inputs[re.fullmatch(r"\${{ inputs\.(\w+) }}", text)[1]] for name, text in STEPS[0]["env"].items()}
    env |= {"GITHUB_RUN_ID": 7, "PATH": f"{Path(sys.executable).parent}:{hound.env['PATH']}"}
    hound.argv = ["bash", "-eo", "pipefail", "-c"]

    ran = hound(STEPS[0]["run"], env=env)

    assert ran.status == status, ran.stderr
    (saved,) = [*state.glob("runs/7/bisect-output.json"), *state.glob("results/mine/metrics-*.json")]
    assert f'"note": {json.dumps(note)}' in saved.read_text()
    assert (state / "runs/7/gh-issue.md").exists() == (script == "bisection")
    assert not (hound.folder / "x").exists()
