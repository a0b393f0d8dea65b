"""Starts ranks through torchrun. All that knows where the ranks are and how they meet is here."""

from __future__ import annotations

import json
import os
from pathlib import Path

from benchhound.node import processes

_MEMBER = Path(__file__).with_name("member.py")
_FAILURES = "failures.json"
# Torch's TCP store listens on every interface, so the ranks meet in files instead.
_ON_LOOPBACK = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


def meeting_place(folder: Path) -> str:
    """The `init_method` for ranks that `start` began."""
    return f"file://{folder}/store"


def start(size: int, folder: Path) -> int:
    """Returns the id of a process group that holds torchrun and `size` ranks on this node.

    They are forks, which spares each an import of torch, so the caller must not have touched a GPU.
    """
    return processes.spawn(lambda: _torchrun(size, folder))


def failures(folder: Path) -> dict[int, int]:
    """Once torchrun has ended: the exit status, negative for a signal, of each rank that it saw die."""
    path = folder / _FAILURES
    return dict(json.loads(path.read_text())) if path.exists() else {}


def _torchrun(size: int, folder: Path) -> None:
    import torch
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import elastic_launch

    processes.die_with_parent()
    for name in [name for name in os.environ if name.startswith(("PET_", "TORCHELASTIC_"))]:
        del os.environ[name]  # the settings of a torchrun that benchhound itself may be running under
    os.environ.update(_ON_LOOPBACK)
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # or torchrun prints a warning
    flags = {
        "nnodes": 1,
        "nproc-per-node": size,
        "rdzv-backend": "c10d",
        "rdzv-conf": "store_type=file",
        "rdzv-endpoint": folder / "rendezvous",
        "local-addr": "127.0.0.1",
        "log-dir": folder / "torchrun",
        "max-restarts": 0,
        "monitor-interval": 0.1,
        "start-method": "fork",
    }
    argv = [*(f"--{name}={value}" for name, value in flags.items()), "--run-path", str(_MEMBER), str(folder)]
    # Torchrun asks only in order to suggest a NUMA binding, but asking starts the driver, which no fork can then use.
    is_available, torch.cuda.is_available = torch.cuda.is_available, lambda: False
    config, command, arguments = run.config_from_args(run.parse_args(argv))
    torch.cuda.is_available = is_available
    try:
        elastic_launch(config, command)(*arguments)
    except ChildFailedError as error:
        (folder / _FAILURES).write_text(json.dumps([(rank, each.exitcode) for rank, each in error.failures.items()]))
