"""Made-up output in the formats of outside tools that cannot run here."""

import json

RULE = "-" * 87


def nccl_tests(hosts, busbw=200.0, wrong=0, network="IB"):
    """`hosts` has one entry for each rank."""
    ranks = [
        f"#  Rank {rank:2} Group  0 Pid {rank + 100} on {host} device  0 [0x18] H100"
        for rank, host in enumerate(hosts)
    ]
    columns = "time algbw busbw #wrong"
    rows = [
        f"{size:12} {size // 4:12} float sum -1" + f" 1100.5 {speed / 2:.2f} {speed:.2f} {wrong}" * 2
        for size, speed in ((1 << 29, busbw * 1.05), (1 << 30, busbw))
    ]
    lines = [
        *ranks,
        f"{hosts[0]}:100:100 [0] NCCL INFO Using network {network}",
        f"# size count type redop root {columns} {columns}",
        *rows,
        f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}",
        f"# Avg bus bandwidth    : {busbw}",
    ]
    return "\n".join(lines) + "\n"


def perftest(gbits):
    heading = " #bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]"
    return f"{RULE}\n{heading}\n 1048576    5000    0.00    {gbits:.2f}    0.046\n{RULE}\n"


def mdtest(rate):
    rows = "".join(
        f"   File {how}   {rate + 5:.3f}   {rate - 5:.3f}   {rate:.3f}   1.000\n"
        for how in ("creation", "stat", "removal")
    )
    summary = f"SUMMARY rate (in ops/sec): (of 1 iterations)\n{rows}"
    return f"mdtest-4.0.0 was launched\n{summary}-- finished at noon --\n"


def dcgm(release, status, severity=None, said="an error"):
    """The result of GPU 1 in one test, beside a pass of GPU 0."""
    warnings = [{"warning": said, "error_severity": severity}] if severity else []
    if release == 3:
        results = [{"gpu_id": "0", "status": "Pass"}, {"gpu_id": "1", "status": status, "warnings": warnings}]
    else:
        results = [
            {"entity_group": "GPU", "entity_id": 0, "status": "Pass"},
            {"entity_group": "GPU", "entity_id": 1, "status": status, "warnings": warnings},
        ]
    root = "DCGM GPU Diagnostic" if release == 3 else "DCGM Diagnostic"
    return json.dumps({root: {"test_categories": [{"tests": [{"name": "memory", "results": results}]}]}})


def rvs(lines_by_gpu, action="gst-bf16"):
    """One action of its matmul test. The GPUs are named by KFD's ids."""
    messages = [f"Action name :{action}", "Module name :gst"]
    for gpu, lines in lines_by_gpu.items():
        messages += [f"[{action}] [GPU:: {gpu:5}] {line}" for line in lines]
    return "".join(f"[RESULT] [1101980.682169] {message}\n" for message in messages)
