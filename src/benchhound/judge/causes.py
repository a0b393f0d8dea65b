"""Each named cause, whose problem it is, and what to do next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Kind = Literal["hardware", "setup", "software", "benchhound", "unknown"]


@dataclass(frozen=True)
class Cause:
    kind: Kind
    next_step: str


_INSTALL = "Install it there (pip install torch transformers), or name an environment that has it with --python."

CAUSES = {
    "wrong_result": Cause(
        "hardware",
        "Keep jobs off this device and run it again. If only this device is wrong, replace it; "
        "if all are, suspect the driver or the torch build.",
    ),
    "gpu_gone": Cause("unknown", "Check the visible devices, then the kernel log (dmesg) for a GPU off the bus."),
    "device_error": Cause(
        "unknown",
        "Check free device memory and other users of the GPU, then the kernel log (dmesg) for Xid errors. "
        "Suspect the hardware if it follows one GPU.",
    ),
    "signal": Cause("unknown", "Read the end of the log, and the kernel log (dmesg) for what sent the signal."),
    "deadline": Cause(
        "unknown",
        "The log shows where it stood. Raise --timeout if it was only slow; if it hung in a driver, see dmesg.",
    ),
    "not_finite": Cause(
        "unknown", "Run it again on another device. If it is not finite there too, it is the software."
    ),
    "inaccurate": Cause(
        "unknown", "Run it on another device. If it fails there too, find the commit with `benchhound bisect`."
    ),
    "out_of_memory": Cause("setup", "Free memory held by other processes, or ask for a smaller size or batch."),
    "missing_package": Cause("setup", _INSTALL),
    "broken_package": Cause(
        "setup", "Reinstall the package named in the log, or use another environment with --python."
    ),
    "missing_file": Cause("setup", "Install the program or supply the file, or correct its path."),
    "missing_tool": Cause("setup", "Install the program as the message says, and put it on the node's PATH."),
    "unreadable_output": Cause("unknown", "The log has the program's own output and version."),
    "permission_denied": Cause("setup", "Give this user access to the file or program, or run as a user who has it."),
    "gpu_driver": Cause(
        "setup",
        "Run nvidia-smi or amd-smi. After a driver upgrade, reboot; in a container, start it again with its GPUs. "
        "-d cpu leaves the GPUs out.",
    ),
    "torch_without_gpu": Cause(
        "setup", "Use --python with a torch built for this GPU and driver. -d cpu leaves the GPUs out."
    ),
    "gpus_hidden": Cause("setup", "Unset the variable, or ask the scheduler for GPUs. -d cpu leaves the GPUs out."),
    "no_gpu": Cause("setup", "Name a device that is there, or use -d cpu."),
    "unsupported": Cause("setup", "Choose parameters or a device that it supports."),
    "untestable": Cause("setup", "The log may say why the command declined to run."),
    "no_agent": Cause("setup", "Check that the interpreter starts and is Python 3.9 or later, then --resume the run."),
    "lost": Cause("unknown", "Finish the run with --resume."),
    "exception": Cause("software", "The log has the traceback. If this used to work, try `benchhound bisect`."),
    "exit_status": Cause("software", "Read the log. If this used to work, try `benchhound bisect`."),
    "no_work": Cause("software", "Check its parameters: a result that measured nothing cannot pass."),
    "no_evidence": Cause("software", "Mend the benchmark: it must return, report its declared metrics and verify."),
    "blind_checker": Cause("unknown", "Do not trust this result. Run it again with another torch build."),
    "below_floor": Cause(
        "hardware",
        "Check its cooling, power limit and clocks (nvidia-smi -q), then run it again. "
        "If every GPU is slow, try another torch with --python.",
    ),
    "gpu_in_use": Cause("setup", "Stop the other work on this GPU, or check again once it has finished."),
    "benchhound_bug": Cause("benchhound", "This is a bug in benchhound, not in your machine. Report it with the log."),
}


def explain(cause: str) -> Cause:
    return CAUSES.get(cause, Cause("unknown", "Read the log."))
