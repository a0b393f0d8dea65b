"""Each named cause, whose problem it is, and what to do next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from benchhound.node.logs import clues

Kind = Literal["hardware", "setup", "software", "benchhound", "unknown"]


@dataclass(frozen=True)
class Cause:
    kind: Kind
    next_step: str


_RESET = "Drain the node and reset the GPU (nvidia-smi -r or amd-smi reset), or reboot."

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
    "memory_leak": Cause("software", "Look for tensors that outlive a step. If it is new, try `benchhound bisect`."),
    "computes_differently": Cause(
        "hardware", "Run it again with --repeat 3. If it differs again, keep jobs off this device and replace it."
    ),
    "no_majority": Cause(
        "unknown", "Run it on more devices of this kind, with --repeat 2, to see which is the odd one."
    ),
    "out_of_memory": Cause("setup", "Free memory held by other processes, or ask for a smaller size or batch."),
    "missing_package": Cause("setup", "Add it there (pip install), or name an environment that has it with --python."),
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
    "gpus_hidden": Cause(
        "setup", "Correct or unset the variable, or ask the scheduler for GPUs. -d cpu leaves the GPUs out."
    ),
    "gpus_withheld": Cause(
        "setup", "In a container or a job, that is as it should be. Otherwise compare lspci -k with nvidia-smi -L."
    ),
    "driver_library": Cause(
        "setup",
        "Install the driver's libraries. In a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility.",
    ),
    "no_mig_instance": Cause("setup", "Create instances (nvidia-smi mig -cgi PROFILE -C), or turn MIG off."),
    "no_gpu": Cause("setup", "Name a device that is there, or use -d cpu."),
    "unsupported": Cause("setup", "Choose parameters or a device that it supports."),
    "untestable": Cause("setup", "The log may say why the command declined to run."),
    "no_agent": Cause(
        "setup", "Check that Python 3.9 or later starts there and can write to its TMPDIR, then --resume the run."
    ),
    "ssh_setup": Cause("setup", "Correct the ssh configuration or the inventory's options, then --resume the run."),
    "same_machine": Cause("setup", "Correct these names' addresses, or their ansible_connection, and check again."),
    "no_python": Cause("setup", "Name the node's Python with --python or ansible_python_interpreter."),
    "no_connection": Cause("unknown", "Check that the node is up and can be reached, then --resume the run."),
    "host_key": Cause(
        "setup", "Verify the key with whoever runs the node, put it in known_hosts, then --resume the run."
    ),
    "login_refused": Cause("setup", "Check the user, key or password with a plain ssh, then --resume the run."),
    "node_lost": Cause(
        "unknown", "See whether the node rebooted or ran out of memory (last, dmesg), then --resume the run."
    ),
    "not_scheduled": Cause(
        "setup", "Free or mend the node, then --resume the run. --start-timeout lets a new run wait longer."
    ),
    "job_ended": Cause("setup", "Finish the run with --resume. If time ran out, ask Slurm for more."),
    "pod_ended": Cause("unknown", "See kubectl get events and the node's state, then --resume the run."),
    "no_container": Cause("setup", "Check the image's name, the registry login and the node's container runtime."),
    "node_changed": Cause("setup", "Put the old version back and --resume the run, or start a new one."),
    "lost": Cause("unknown", "Finish the run with --resume."),
    "exception": Cause("software", "The log has the traceback. If this used to work, try `benchhound bisect`."),
    "exit_status": Cause("software", "Read the log. If this used to work, try `benchhound bisect`."),
    "no_work": Cause("software", "Check its parameters: a result that measured nothing cannot pass."),
    "no_evidence": Cause("software", "Mend the benchmark: it must return, report its declared metrics and verify."),
    "blind_checker": Cause("unknown", "Do not trust this result. Run it again with another torch build."),
    "unreachable": Cause("unknown", "Check the host's name and route, and that a firewall lets the port through."),
    "bad_node": Cause(
        "hardware",
        "Keep jobs off this node. Check its adapters, cables and switch ports (ibstat, ethtool), and its routes.",
    ),
    "bad_link": Cause(
        "hardware",
        "Keep these two out of one job. Check the switches and cables between them (ibtracert, tracepath), "
        "and their firewalls.",
    ),
    "ambiguous_network": Cause(
        "unknown",
        "Check again with a node that is known to be good, or with --level full. Look at what they share: a switch, "
        "a firewall, NCCL_SOCKET_IFNAME. --expect skip=network leaves this out.",
    ),
    "launcher_failed": Cause("setup", "The log has the launcher's own words."),
    "partner_failed": Cause("unknown", "See to the node that is named, or leave it out, and run this again."),
    "no_partner": Cause("setup", "Name two or more nodes that can run it, or choose another pattern."),
    "wrong_world": Cause("setup", "Check the launcher, and unset any RANK or WORLD_SIZE left in the environment."),
    "below_floor": Cause(
        "hardware",
        "Check its cooling, power limit and clocks (nvidia-smi -q), then run it again. "
        "If every GPU is slow, try another torch with --python.",
    ),
    "gpu_in_use": Cause("setup", "Stop the other work on this GPU, or check again once it has finished."),
    "not_read": Cause(
        "setup", "Run as a user, or with a driver and tools, that can read it. --expect skip=NAME leaves it out."
    ),
    "kernel_log_closed": Cause(
        "setup", "Run as root, or set the sysctl kernel.dmesg_restrict=0, or leave it out with --expect skip=xid."
    ),
    "gpu_fault": Cause(
        "hardware", f"Look for an Xid in the kernel log (dmesg). {_RESET} If it comes back, replace the GPU."
    ),
    "gpu_lost": Cause("hardware", "Drain the node and reboot it. If it happens again, reseat or replace the GPU."),
    "needs_reset": Cause("hardware", _RESET),
    "uncorrected_ecc": Cause("hardware", f"{_RESET} If the errors come back, replace it."),
    "corrected_ecc": Cause("hardware", "Nothing was lost. Watch whether the count keeps growing."),
    "ecc_off": Cause("setup", "Turn it on (nvidia-smi -e 1) and reboot, unless it is off on purpose."),
    "memory_worn_out": Cause("hardware", "Keep jobs off this GPU and ask the vendor to replace it."),
    "throttled": Cause(
        "hardware", "Check its fans, heat sink and inlet temperature, and the power supplies and cables."
    ),
    "pcie_link": Cause("hardware", "Compare LnkCap with LnkSta in lspci -vv, then reseat the card or its riser."),
    "nvlink": Cause(
        "hardware", "See which links with nvidia-smi nvlink -s and -e. Reset the GPUs; if it stays, reseat."
    ),
    "slow_route": Cause("hardware", "Compare nvidia-smi topo -m with a healthy node's, and see nvidia-smi nvlink -s."),
    "fabric": Cause("setup", "Check that nvidia-fabricmanager runs and has the driver's version, then restart it."),
    "xid": Cause("hardware", "Look the number up in NVIDIA's Xid catalogue."),
    "xid_application": Cause("software", "Restart the application. Suspect the GPU only if many programs cause it."),
    "sxid": Cause("hardware", "After a fatal one, drain the node and reset all its GPUs and switches, or reboot."),
    "ib_link": Cause("hardware", "Check the port's cable and transceiver, its switch port, and the subnet manager."),
    "host_ecc": Cause("hardware", "Find the module with ras-mc-ctl --error-count or in the BMC's log, and replace it."),
    "scratch_full": Cause("setup", "Free space there, or point TMPDIR somewhere else."),
    "gpu_missing": Cause("hardware", "Compare lspci with nvidia-smi -L, and look in dmesg for a GPU off the bus."),
    "not_as_declared": Cause("setup", "Check that this is the node you meant, or correct --expect."),
    "beyond_limit": Cause("unknown", "Run it again. If only this device falls short, check its cooling and links."),
    "no_memory_for_handle": Cause(
        "setup",
        "Check device memory first: see who else holds it (nvidia-smi), and run a smaller batch in a new process. "
        "If memory was free, look for a bad index with CUDA_LAUNCH_BLOCKING=1.",
    ),
    "bad_index": Cause(
        "software", "Check token ids and labels against their tables' sizes. CUDA_LAUNCH_BLOCKING=1 gives the line."
    ),
    "illegal_access": Cause(
        "software",
        "Find the kernel with CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer. Suspect the hardware if it follows one GPU.",
    ),
    "driver_mismatch": Cause("setup", "Restart the containers, or reboot. Then pin the driver's packages."),
    "container_lost_gpus": Cause("setup", "Create the container again. Outside a container, check /dev/nvidia*."),
    "shared_memory": Cause("setup", "Enlarge /dev/shm (docker run --shm-size or --ipc=host), or use fewer workers."),
    "memory_lock": Cause("setup", "Raise ulimit -l to unlimited in the job, and check that nvidia_peermem is loaded."),
    "ib_retries": Cause(
        "unknown",
        "Read the port counters on this node and the peer that it names, then run `benchhound check` on both.",
    ),
    "network_interface": Cause("setup", "Set NCCL_SOCKET_IFNAME to an interface on which all nodes reach each other."),
    "port_in_use": Cause("setup", "End the earlier job that holds it, or choose another MASTER_PORT."),
    "shared_gpu": Cause("setup", "Start one rank for each GPU, and call torch.cuda.set_device(LOCAL_RANK) first."),
    "collective_mismatch": Cause("software", "Look for a branch or an input shape that differs between the ranks."),
    "collective_timeout": Cause(
        "unknown",
        "Ranks that report it are often victims: read the other ranks' logs, and look for Xids in dmesg on every node. "
        "Run again with TORCH_FR_BUFFER_SIZE=2000 and TORCH_NCCL_DUMP_ON_TIMEOUT=1.",
    ),
    "rendezvous": Cause(
        "unknown", "Read the absent ranks' logs, and check MASTER_ADDR, MASTER_PORT and the firewall between the nodes."
    ),
    "peer_gone": Cause("unknown", "The cause is in another process: explain the log of the rank that ended first."),
    "scheduler": Cause("setup", "See sacct -j JOB. Ask for more time, or resume from a checkpoint."),
    "follows_node": Cause(
        "unknown", "Keep jobs off this node. Go through how it differs from the good one, or run `check --level full`."
    ),
    "slower_than_good_node": Cause(
        "hardware",
        "Compare its cooling, clocks, power limit and links with the good node's, and see what else it runs.",
    ),
    "node_failure": Cause("hardware", "See sinfo -R and that node's kernel log, then run `benchhound check` on it."),
    "benchhound_bug": Cause("benchhound", "This is a bug in benchhound, not in your machine. Report it with the log."),
}
OF_THE_NETWORK = ("bad_node", "bad_link", "ambiguous_network", "unreachable")  # and so of no device


def explain(cause: str) -> Cause:
    return CAUSES.get(cause, Cause("unknown", "Read the log."))


def next_step(cause: str, evidence: str) -> str:
    """The cause's own, unless the evidence says more: each Xid has its step."""
    found = clues.in_text(evidence) if cause == "xid" else None
    steps = [clue.next_step for clue in (*found.causes, *found.warnings)] if found else []
    return next(filter(None, steps), explain(cause).next_step)
