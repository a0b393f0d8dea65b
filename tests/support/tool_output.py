"""Output in each program's layout, with made-up figures."""

import json

NCCL = """\
# nccl-tests version 2.17.6 nccl-headers=22809 nccl-library=22809
#  Rank  0 Group  0 Pid    100 on       node device  0 [0000:18:00] Some GPU
#  Rank  1 Group  0 Pid    100 on       node device  1 [0000:2a:00] Some GPU
#
#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)
           8             2     float     sum      -1    17.25    0.00    0.00       0    17.75    0.00    0.00       0
     1048576        262144     float     sum      -1    41.50   25.27   44.25       0    40.50   25.89   45.31       0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 22.39
"""

PERFTEST = """\
 #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]
 65536      5000             391.50             384.00 \t\t   0.732422
"""

PERFTEST_LATENCY = """\
 #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   \
99% percentile[usec]   99.9% percentile[usec]
 65536   5000          4.11           9.87         4.22     \t       4.75        \t0.08   \t\t4.90    \t\t7.01
"""

NVBANDWIDTH = """\
nvbandwidth Version: v0.8

Running host_to_device_memcpy_ce.
memcpy CE CPU(row) -> GPU(column) bandwidth (GB/s)
           0         1
 0     55.25     54.50

SUM host_to_device_memcpy_ce 109.75

Running device_to_device_bidirectional_memcpy_read_ce.
memcpy CE GPU(row) <-> GPU(column) Total bandwidth (GB/s)
           0         1
 0       N/A    770.10
 1    771.20       N/A

SUM device_to_device_bidirectional_memcpy_read_ce_total 1541.30

"""

GPU_BURN = """\
Burning for 10 seconds.
\r50.0%  proc'd: 250 (48000 Gflop/s)   errors: 0   temps: 50 C
\tSummary at:   Mon Jan  5 10:00:00 UTC 2026
\r100.0%  proc'd: 500 (51250 Gflop/s)   errors: 0   temps: -- \r\
100.0%  proc'd: 750 (52000 Gflop/s)   errors: 0   temps: --
done

Tested 1 GPUs:
\tGPU 0: OK
"""

HPL = """\
HPLinpack 2.3  --  High-Performance Linpack benchmark  --   December 2, 2018
T/V                N    NB     P     Q               Time                 Gflops
--------------------------------------------------------------------------------
WR11C2R4       20000   384     1     1              12.50             4.2671e+02
--------------------------------------------------------------------------------
||Ax-b||_oo/(eps*(||A||_oo*||x||_oo+||b||_oo)*N)=   3.50000000e-03 ...... PASSED
"""

MLC_MATRIX = """\
Intel(R) Memory Latency Checker - v3.11
Measuring Memory Bandwidths between nodes within system
\t\tNuma node
Numa node\t     0\t     1\t     2\t
       0\t120500.5\t 60250.0\t-\t
       1\t 60100.0\t121000.0\t-\t
"""

MLC_MAXIMUM = """\
Intel(R) Memory Latency Checker - v3.11
ALL Reads        :\t240000.50\t
3:1 Reads-Writes :\t220000.00\t
2:1 Reads-Writes :\t210000.00\t
1:1 Reads-Writes :\t200000.00\t
Stream-triad like:\t190000.00\t
"""

GPCNET = """\
NetworkLoad Tests v1.3
  Test with 10 MPI ranks (10 nodes)
|                            Name |    Min |    Avg |    99% | Units |
|          RR Two-sided Lat (8 B) |   55.0 |   66.0 |   77.0 |  usec |
|     Network Tests running with Congestion Tests - Key Results      |
|                            Name |      Congestion Impact Factor    |
|                                 |             Avg |            99% |
|          RR Two-sided Lat (8 B) |           1.25X |           3.0X |
| RR Two-sided BW+Sync (131072 B) |            1.1X |           1.4X |
|        Multiple Allreduce (8 B) |            1.6X |           4.2X |
"""

FIO = (
    json.dumps(
        {
            "fio version": "fio-3.33",
            "jobs": [
                {
                    "error": 0,
                    "job options": {"bs": "4096"},
                    "read": {
                        "iops": 81250.5,
                        "lat_ns": {"percentile": {"95.000000": 900000, "99.000000": 1200000, "99.900000": 2500000}},
                    },
                }
            ],
        },
        indent=2,
    )
    + "\n"
)

DCGM_DISCOVERY = """\
2 GPUs found.
+--------+------------------------------------+
| GPU ID | Device Information                 |
+--------+------------------------------------+
| 0      | Name: Some GPU                     |
|        | Device UUID: GPU-b                 |
+--------+------------------------------------+
| 1      | Name: Some GPU                     |
|        | Device UUID: GPU-a                 |
+--------+------------------------------------+
1 NvSwitch found.
| 0         |
"""


def dcgm(*memory, version=4):
    """A report in which the software checks pass, and the memory test has these statuses."""

    def result(gpu, status):
        named = {"entity_group": "GPU", "entity_id": gpu} if version == 4 else {"gpu_id": str(gpu)}
        warnings = [{"warning": "A double-bit error."}] if version == 4 else "A double-bit error."
        return {**named, "status": status, **({"warnings": warnings} if status in ("Fail", "Warn") else {})}

    software = [result(gpu, "Pass") for gpu in range(len(memory))] if version == 4 else [{"status": "Pass"}]
    categories = [
        {"category": "Deployment", "tests": [{"name": "software", "results": software}]},
        {
            "category": "Hardware",
            "tests": [{"name": "memory", "results": [result(*each) for each in enumerate(memory)]}],
        },
    ]
    root = "DCGM Diagnostic" if version == 4 else "DCGM GPU Diagnostic"
    return json.dumps({root: {"test_categories": categories}}, indent=1) + "\n"
