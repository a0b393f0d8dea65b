"""What can be refused without a node is refused at entry, and a path is settled there."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchhound.errors import InputError
from benchhound.plan import workloads

GEMM = {"name": "cublasSgemm", "m": 8, "n": 8, "k": 8}
CONVOLUTION = {
    "name": "cudnnConvolutionForward",
    "inputDims": [1, 2, 9, 9],
    "filterDims": [3, 2, 3, 3],
    "outputDims": [1, 3, 4, 4],
    "padA": [0, 0],
    "filterStrideA": [2, 2],
    "dilationA": [1, 1],
}
ODD = st.sampled_from([None, True, -1, 0, 1, 2, 1.5, "", "a", [], {}])
OWN = """
from pathlib import Path
import torch
from benchhound import Metric, Param, benchmark

def even(given):
    if given["n"] % 2:
        raise ValueError("n must be even.")
    return 1 / given["n"]

@benchmark("own", metrics=[Metric("t")], params=[Param("n", 2), Param("files", [], type=Path)], check=even)
def own(ctx, n, files): ...
"""


def config(base, **changes):
    return f"config_json_str={json.dumps({**base, **changes})}"


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("cublaslt-gemm", ["shapes=32,32"], "triples"),
        ("cublaslt-gemm", ["shapes=64:32,32,32"], "rising range"),
        ("cublaslt-gemm", ["shapes=1:999:+1,1:999:+1,1:999:+1"], "Narrow its ranges"),
        ("hipblaslt-gemm", ["batch=1:4:1"], "rising range"),
        ("cublas-function", ["config_json_str={"], "not JSON"),
        ("cublas-function", ['config_json_str={"name": "cublasSgemm"}'], "'m' is missing"),
        ("cublas-function", [config(GEMM, name="sgemm")], "cublasSgemm"),
        ("cublas-function", [config(GEMM, m=2.5)], "whole numbers"),
        ("cublas-function", [config(GEMM, transa="N")], "transa"),
        ("cudnn-function", [config(CONVOLUTION, outputDims=[1, 3, 9, 9])], "does not turn"),
        ("cudnn-function", [config(CONVOLUTION, padA=[0])], "two more"),
        ("nccl-bw", ["maxbytes=lots"], "not a size"),
        ("rccl-bw", ["minbytes=2K", "maxbytes=1K"], "more than"),
        ("nccl-bw", ["engine=tool", "maxbytes=8GB"], "not a size"),
        ("tcp-connectivity", [], "no host was named"),
        ("tcp-connectivity", ["hostfile="], "needs a path"),
        ("disk-benchmark", ["rand_read_runtime=0", "seq_read_runtime=0"], "nothing to measure"),
        ("disk-benchmark", ["block_devices=disk"], "absolute paths"),
        ("nvbandwidth", ["test_cases=--help"], "nvbandwidth -l"),
    ],
)
def test_a_malformed_parameter_is_bad_input(name, settings, words):
    with pytest.raises(InputError, match=f"^{name}: .*{words}"):
        workloads.request([name], settings)


def test_it_is_exit_2_and_nothing_runs(hound):
    result = hound("run", "nccl-bw", "-p", "maxbytes=lots")
    assert (result.status, list(hound.folder.iterdir())) == (2, [])


@given(
    st.sampled_from([("cublas-function", GEMM), ("cudnn-function", CONVOLUTION)]),
    st.data(),
    ODD | st.lists(ODD, max_size=4),
)
def test_any_value_in_a_config_is_taken_or_refused_with_a_reason(chosen, data, value):
    name, base = chosen
    assert workloads.request([name], [config(base)])
    try:
        workloads.request([name], [config(base, **{data.draw(st.sampled_from(list(base))): value})])
    except InputError as error:
        assert "config_json_str" in str(error)


@pytest.mark.parametrize(
    ("name", "key"), [("tcp-connectivity", "hostfile"), ("disk-benchmark", "directory"), ("dcgm-diag", "bin_dir")]
)
def test_a_path_means_what_it_did_where_it_was_typed(tmp_path, monkeypatch, name, key):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/me")
    for typed, meant in (("a b/c", f"{tmp_path}/a b/c"), ("~/c", "/home/me/c"), ("/c", "/c")):
        assert workloads.request([name], [f"{key}={typed}"]).workloads[0].params[key] == meant


def test_a_users_benchmark_has_both(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    assert workloads.request(["own.py"], ["files=a,/b"]).workloads[0].params["files"] == [f"{tmp_path}/a", "/b"]
    for setting, words in (("n=3", "own: n must be even"), ("n=0", "`check` failed with ZeroDivisionError")):
        with pytest.raises(InputError, match=words):
            workloads.request(["own.py"], [setting])
