"""Real sshd hosts in a box. Host nN listens on 127.0.0.N, and has its own name, processes, home and TMPDIR."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import require, wait_for
from support.rigs.box import Box, Rig

PASSWORD = 'open $esame"'
_HASHED = "$6$rig$H7EpNCx0r.J4l9HEhisYVW71XePkiRHMAVt9ewSk/m2Pv/cqzCrztop5PHuf6TerY5TTo5jV16UhdFdK.Xd/k/"
_SERVER = """
HostKey {folder}/host
AuthorizedKeysFile {folder}/id.pub
StrictModes no
UsePAM no
PermitRootLogin yes
PermitUserRC no
PidFile none
KexAlgorithms curve25519-sha256
AcceptEnv HOUND_TEST_TAG OMP_NUM_THREADS
"""
_CLIENT = """
Host *
  IdentityFile {folder}/id
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile {folder}/known_hosts
  GlobalKnownHostsFile /dev/null
  StrictHostKeyChecking yes
  SendEnv HOUND_TEST_TAG OMP_NUM_THREADS
"""


class Hosts:
    """A host's python3 is the one under this environment, so it has neither benchhound nor torch."""

    def __init__(self, folder):
        require("ssh")
        self._sshd = require("sshd")
        self.box = Box(folder, {f"n{number}": f"127.0.0.{number}" for number in range(2, 255)})
        self.folder, self.config, self.machines = folder, folder / "ssh_config", {}
        for name in ("host", "id"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        (folder / "known_hosts").write_text(f"* {(folder / 'host.pub').read_text()}")
        (folder / "sshd_config").write_text(_SERVER.format(folder=folder))
        (folder / "shadow").write_text(f"root:{_HASHED}:19000::::::\n")
        self.config.write_text(_CLIENT.format(folder=folder))
        (folder / "bin").mkdir()
        (folder / "bin/python3").symlink_to(Path(sys.executable).resolve())

    def start(self, name, before="", env=None, options=(), shell="/bin/sh", own_network=False):
        """`before` is shell text that the host runs first, and `options` are sshd's."""
        home = self.home(name)
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        (home / "passwd").write_text(f"root:x:0:0::{home}:{shell}\nsshd:x:100:65534::/run/sshd:/bin/false\n")
        variables = {"PATH": f"{self.folder}/bin:/usr/bin:/bin", "TMPDIR": home / "tmp", **(env or {})}
        settings = ["SetEnv " + " ".join(f"{key}={value}" for key, value in variables.items()), *options]
        settings.append(f"ListenAddress {'0.0.0.0' if own_network else name}")
        log = home / "sshd.log"
        log.write_text("")
        sshd = [self._sshd, "-D", "-E", log, "-f", self.folder / "sshd_config", *(f"-o{each}" for each in settings)]
        script = f"""
            echo {name} > /proc/sys/kernel/hostname
            mount --bind {home}/passwd /etc/passwd
            mount --bind {self.folder}/shadow /etc/shadow
            {before}
            exec {shlex.join(map(str, sshd))}"""
        self.machines[name] = self.box.machine(script, own_network)
        wait_for(lambda: "Server listening" in log.read_text())
        return self.machines[name]

    def home(self, name):
        return self.folder / "homes" / name

    def rig(self, *names):
        return Rig(self.box, ["-l", ",".join(names), "--ssh-config", self.config], list(names))


@pytest.fixture(scope="session")
def ssh_hosts(tmp_path_factory):
    """n2, n3 and n4 are up and must stay so. A test starts any other that it needs, and n254 is never started."""
    hosts = Hosts(tmp_path_factory.mktemp("ssh"))
    try:
        for name in ("n2", "n3", "n4"):
            hosts.start(name)
        yield hosts
    finally:
        hosts.box.close()


@pytest.fixture(scope="session")
def ssh_rig(ssh_hosts):
    return ssh_hosts.rig("n2", "n3")
