"""What users stored must open, whole, in every later release. Never edit the samples in `formats/`."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchhound.store import files

FORMATS = Path(__file__).parent / "formats"


@pytest.fixture
def stored(hound):
    return shutil.copytree(FORMATS / "run-1", hound.folder / "run")


def test_a_run_of_schema_1(hound, stored):
    result = hound("run", "--resume", stored, "--json")
    assert (result.status, result.stderr) == (1, "")
    assert [record["outcome"] for record in result.records.values()] == ["ok", "error"]
    assert result.records["kernel-launch"]["metrics"]["wall_time"] > 0
    assert result.records["command"]["metrics"]["accuracy"] == "fail_accuracy"
    written, kept = (folder / "results-summary.jsonl" for folder in (stored, FORMATS / "run-1"))
    assert json.loads(written.read_text()) == json.loads(kept.read_text())


@pytest.mark.parametrize(("text", "words"), [('{"schema": 99}', "newer"), ("{", "damaged"), ("[]", "damaged")])
def test_a_manifest_that_cannot_be_read_is_refused(hound, stored, text, words):
    (stored / "manifest.json").write_text(text)
    result = hound("run", "--resume", stored)
    assert result.status == 2
    assert words in result.stderr


def test_a_run_is_not_finished_on_another_machine(hound, stored):
    records = stored / "records.jsonl"
    records.write_text(records.read_text().splitlines()[0])
    result = hound("run", "--resume", stored)
    assert result.status == 2
    assert "measured on sample-node" in result.stderr


@given(st.text(), st.text())
def test_any_text_makes_its_own_harmless_file_name(one, other):
    name = files.file_name(one)
    assert Path("base", name).parent == Path("base")
    assert not name.startswith(".")
    assert len(name) < 200
    assert (name == files.file_name(other)) == (one == other)
