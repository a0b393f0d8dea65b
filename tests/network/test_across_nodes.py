"""Real torchrun, Open MPI and gloo, between hosts in network namespaces of their own."""

import json

import pytest
from support.cli import require

pytestmark = pytest.mark.xdist_group("fabric")

SMALL = ("-d", "cpu", "-p", "minbytes=64K", "-p", "maxbytes=64K", "-p", "iters=2")
LOCATE = ("run", "network", "--pattern", "adaptive", "-d", "cpu", "-p", "size=1048576", "-p", "time=0", "--json")


def stored(folder):
    return [json.loads(line) for line in (folder / "records.jsonl").read_text().splitlines()]


def troubles(result):
    return {each["node"]: (each["outcome"], each["message"]) for each in result.json["records"] if each["message"]}


def test_torchrun_joins_two_hosts(hound, fabric_rig):
    where = fabric_rig.attach(hound, "n2", "n3")
    result = hound("run", "nccl-bw", *SMALL, "--pattern", "all-nodes", "--processes", 2, *where, "-o", "run")
    assert result.status == 0, result
    facts = {record["node"]: record["facts"] for record in stored(hound.folder / "run")}
    assert {node: (own["ranks"], own["ranks_here"], own["address"]) for node, own in facts.items()} == {
        "n2": (4, [0, 1], "10.2.0.2"),
        "n3": (4, [2, 3], "10.2.0.3"),
    }


def test_open_mpi_joins_two_hosts(hound, fabric_rig):
    require("mpirun")
    where = fabric_rig.attach(hound, "n2", "n3")
    result = hound("run", "nccl-bw", *SMALL, "--mode", "mpi", "--pattern", "pair-wise", *where, "-o", "run")
    assert result.status == 0, result
    facts = [record["facts"] for record in stored(hound.folder / "run")]
    assert sorted((own["launcher"], own["ranks"], own["ranks_here"]) for own in facts) == [
        ("mpi", 2, [0]),
        ("mpi", 2, [1]),
    ]


def test_a_slow_node_is_named(hound, fabric_rig):
    with fabric_rig.slowed("n3"):
        result = hound(*LOCATE, *fabric_rig.attach(hound, "n2", "n3", "n4"))
    assert (result.status, list(troubles(result))) == (1, ["n3"]), result


def test_a_node_that_is_cut_off_is_named(hound, fabric_rig):
    with fabric_rig.cut_off("n2"):
        result = hound(*LOCATE, *fabric_rig.attach(hound, "n2", "n3", "n4"))
    assert (result.status, list(troubles(result))) == (1, ["n2"]), result


def test_a_slow_link_is_named(hound, fabric_rig):
    with fabric_rig.slowed("n3", towards="n5"):
        result = hound(*LOCATE, *fabric_rig.attach(hound, "n2", "n3", "n4", "n5"))
    assert (result.status, list(troubles(result))) == (1, ["n3", "n5"]), result
