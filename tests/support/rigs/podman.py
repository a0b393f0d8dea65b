"""A real Podman in a box, with its own storage. Its one image is all but empty, and borrows this machine's programs."""

import os
import shlex
import sys
import tarfile
from pathlib import Path

import pytest

from support.cli import require, wait_for
from support.rigs.box import Box, Rig

IMAGE = "localhost/hound:1"
_CONTAINERS = """
[containers]
cgroups = "disabled"
default_ulimits = []
[engine]
runtime = "crun"
cgroup_manager = "cgroupfs"
events_logger = "none"
tmp_dir = "/run/libpod"
[network]
network_config_dir = "/run/networks"
"""
_STORAGE = '[storage]\ndriver = "vfs"\ngraphroot = "/run/graph"\nrunroot = "/run/storage"\n'
# Podman keeps its locks and a cache in the first two. No control group is made, but crun refuses a hybrid layout.
_PRIVATE = """
mount -t tmpfs none /dev/shm
mount -t tmpfs none /var/lib
if [ -d /sys/fs/cgroup/unified ]; then mount --bind -o ro /sys/fs/cgroup/unified /sys/fs/cgroup; fi
"""


class Podman:
    def __init__(self, box):
        require("podman")
        require("crun")
        self.box, folder = box, box.folder
        (folder / "containers.conf").write_text(_CONTAINERS)
        (folder / "storage.conf").write_text(_STORAGE)
        self.env = {"CONTAINERS_CONF": f"{folder}/containers.conf", "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf"}
        box.run("sh", "-ec", _PRIVATE)
        root = folder / "image"
        (root / "tmp").mkdir(parents=True)
        (root / "in-the-image").write_text("42\n")
        for name in ("bin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        (root / "python").mkdir()
        (root / "python/python3").symlink_to(Path(sys.executable).resolve())
        with tarfile.open(folder / "image.tar", "w") as archive:
            archive.add(root, ".")
        # An entry point that is not passed over would fail every run.
        self("import", "--change=ENV PATH=/python:/usr/bin", '--change=ENTRYPOINT ["false"]', "image.tar", IMAGE)
        mounts = [f"--volume={path}:{path}:ro" for path in {"/usr", sys.base_prefix}]
        self._args = [*mounts, "--env=HOUND_TEST_TAG"]

    def __call__(self, *arguments):
        return self.box.run("podman", *arguments, env={"PATH": os.environ["PATH"], **self.env}).stdout

    def flags(self, *more):
        return [
            "--container",
            IMAGE,
            "--container-runtime",
            "podman",
            "--container-args",
            shlex.join([*self._args, *more]),
        ]


@pytest.fixture(scope="session")
def podman(tmp_path_factory):
    box = Box(tmp_path_factory.mktemp("podman"))
    try:
        yield Podman(box)
    finally:
        box.close()


@pytest.fixture
def podman_rig(podman, hound):
    yield Rig(podman.box, podman.flags(), [os.uname().nodename.partition(".")[0]], podman.env)
    wait_for(lambda: not hound.processes() and not podman("ps", "--all", "--quiet"), 10)
