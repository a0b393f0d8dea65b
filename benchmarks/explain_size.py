"""The memory and CPU time of `benchhound explain` as a log grows. It is piped in, with its one cause at the end."""

import argparse
import json
import os
import subprocess
import sys

CAUSE = b"\n[rank5]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
TRAINING = b"".join(
    b"node%d:7:9 [3] NCCL INFO AllReduce: opCount %x sendbuff 0x7f2a count 4096 datatype 7 op 0 root 0\n"
    b" iteration %d/ 99999 | elapsed time per iteration (ms): 752.4 | lm loss: 1.1E+01 | loss scale: 2048.0 |\n"
    % (step % 64, step, step)
    + b"[Rank 0] memory (MB) | allocated: 17956.4 | max allocated: 68581.8\n" * (step % 50 == 0)
    for step in range(5000)
)
SHAPES = {
    "training log": TRAINING,
    "one endless line": TRAINING.replace(b"\n", b" "),
    "memory in each step": TRAINING.replace(b"loss scale", b"memory"),
}


def measure(block, megabytes):
    command = [sys.executable, "-m", "benchhound", "explain", "-", "--json"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    for _ in range(-(-megabytes * 10**6 // len(block))):
        child.stdin.write(block)
    child.stdin.write(CAUSE)
    child.stdin.close()
    assert [cause["name"] for cause in json.load(child.stdout)["causes"]] == ["out_of_memory"]
    usage = os.wait4(child.pid, 0)[2]
    return usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    sizes = parser.parse_args().megabytes
    print(f"{'log':20} {'MB':>6} {'peak MB':>8} {'CPU s':>7}")
    for name, block in SHAPES.items():
        for megabytes in sizes:
            peak, seconds = measure(block, megabytes)
            print(f"{name:20} {megabytes:6} {peak:8.0f} {seconds:7.1f}", flush=True)


if __name__ == "__main__":
    main()
