"""AMD GPUs, over a made-up /sys tree and a stand-in for amd-smi that prints its releases' forms."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.gpus import blamed

from benchhound.node import host
from benchhound.node.gpus import amd_smi

pytestmark = [
    pytest.mark.bare_node,
    pytest.mark.skipif("NVIDIA" in host.gpus_on_bus(), reason="needs a machine without NVIDIA GPUs"),
]
CALM = {f"{limit}_violation_status": "NOT ACTIVE" for limit in ("prochot", "ppt", "socket_thermal")}


def uuid(number):
    return f"GPU-30303030-3030-3030-3030-30303030303{number}"


def health(hound, files, program):
    for number, own in files.items():
        for name, text in {"unique_id": str(number), **own}.items():
            hound.write(f"sys/bus/pci/drivers/amdgpu/0000:c{number}:00.0/{name}", text)
    hound.write("bin/amd-smi", f"#!/bin/sh\n{program}\n").chmod(0o755)
    env = {"PATH": f"{hound.folder / 'bin'}:{hound.env['PATH']}"}
    return hound("run", "gpu-health", "-p", f"sysfs={hound.folder}/sys", "--json", env=env)


def test_each_reading_is_laid_on_the_gpu_at_its_address(hound):
    healthy = {"ecc": {"total_uncorrectable_count": 0}, "pcie": {"width": 16, "replay_count": 3}, "throttle": CALM}
    said = {
        6: {"throttle": {**CALM, "ppt_violation_status": "ACTIVE"}},
        5: {"ecc": {"total_uncorrectable_count": 1}},
        4: {"throttle": {**CALM, "prochot_violation_status": "ACTIVE"}},
        3: {"pcie": {"width": 8}},
        2: {"ecc": "N/A"},
        1: {},
    }
    listed = [{"gpu": index, "bdf": f"0000:C{number}:00.0"} for index, number in enumerate(said)]
    metrics = [{"gpu": index, **healthy, **own} for index, own in enumerate(said.values())]
    hound.write("list", json.dumps(listed, indent=4))
    hound.write("metric", "[WARNING] a notice\n" + json.dumps({"gpu_data": metrics}, indent=4))
    files = {number: {"ras/umc_err_count": "ue: 0\nce: 5\n"} for number in said}
    files[1] = {"ras/umc_err_count": "ue: 3\nce: 0\n"}
    files[2] = {"ras/gpu_vram_bad_pages": "0x00000001 : 0x00001000 : F\n"}
    result = health(hound, files, f'cat "{hound.folder}/$1"')
    assert result.status == 1
    assert blamed(result) == {
        (uuid(1), "ecc", "uncorrected_ecc"),
        (uuid(2), "remap", "memory_worn_out"),
        (uuid(3), "pcie", "pcie_link"),
        (uuid(4), "throttle", "throttled"),
        (uuid(5), "ecc", "uncorrected_ecc"),
    }


def test_a_broken_amd_smi_is_not_a_pass(hound):
    result = health(hound, {1: {}, 2: {}}, "echo 'Unable to get devices' >&2; exit 255")
    assert (result.status, blamed(result)) == (3, {(None, "throttle", "not_read")})
    assert "Unable to get devices" in result.findings[0]["message"]


def test_the_keys_of_rocm_6_0():
    entry = {
        "ecc": {"total_correctable": 4, "total_uncorrectable": "N/A"},
        "pcie": {"current_lanes": 16},
        "power": {"throttle_status": "THROTTLED"},
    }
    assert amd_smi.readings(entry) == {
        "gpu_corrected_ecc": 4,
        "pcie_width": 16,
        "gpu_throttle": 0,
        "throttled_without_reason": True,
    }


KEYS = st.sampled_from(["gpu", "gpu_data", "ecc", "pcie", "width", "value", "throttle", "ppt_violation_status"])
VALUES = st.none() | st.integers() | st.sampled_from(["N/A", "ACTIVE"])


@given(st.recursive(VALUES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8))
def test_any_output_gives_numbers_or_nothing(value):
    for output in (value, [{"gpu": 0, "pcie": value, "throttle": value}]):
        for entry in amd_smi.entries(json.dumps(output)):
            assert all(isinstance(reading, int) for reading in amd_smi.readings(entry).values())
