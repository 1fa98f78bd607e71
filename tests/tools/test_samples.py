"""Real output from public repositories, which is kept outside the project."""

import re

import pytest

from slurm_gpucheck import api

# Each file's status and its first figure.
SAMPLES = {
    "nccl-tests/2.13-allreduce-2node-a100.txt": ("pass", 182.80),
    "nccl-tests/2.13-allreduce-8xa100.txt": ("pass", 231.72),
    "nccl-tests/2.19.6-allreduce-one-rank-h100.txt": ("unknown", 0),
    "nccl-tests/fail-mpirun-slots.txt": ("unknown", None),
    "nccl-tests/old-allgather-8xa100.txt": ("pass", 223.39),
    "nccl-tests/old-allreduce-8xa100.txt": ("pass", 235.26),
    "dcgm/4.2.3-r1-fail-config.json": ("warn", None),
    "dcgm/4.2.3-r2-fail-config-skips.json": ("warn", None),
    "neper/tcp_rr-client.txt": ("pass", 54087.97),
    "neper/tcp_stream-oneway-client.txt": ("pass", 16.925),
    "neper/tcp_stream-rw-client.txt": ("pass", 7.523),
    "neper/tcp_stream-rw-server.txt": ("pass", 7.523),
    "iperf3/client.json": ("pass", 11.422),
    "iperf3/refused.json": ("unknown", None),
    "perftest/ib_write_bw-ib-loopback.txt": ("pass", 201.8),
    "fio/fio-randread.json": ("pass", 0.076279),
    "fio/fio-write.json": ("pass", 2.7962),
    "mdtest/4.1dev-rate-and-time.txt": ("pass", 26245.986),
}


@pytest.mark.samples
@pytest.mark.parametrize("name", SAMPLES)
def test_a_real_sample_is_read_whole_or_not_at_all(samples, name):
    tool, text = name.partition("/")[0], (samples / name).read_text()
    whole = api.parse_text(tool, text)
    figure = whole.measurements[0].value if whole.measurements else None
    status, expected = SAMPLES[name]
    assert (whole.status, figure) == (status, expected and pytest.approx(expected, rel=1e-3))
    for end in range(0, len(text), 7):
        if re.search(r"remote_throughput=\d+$", text[:end]):
            continue  # it cannot be told from a file saved with no final newline
        cut = api.parse_text(tool, text[:end])
        assert cut.status == "unknown" or (cut.status, cut.measurements) == (
            whole.status,
            whole.measurements,
        ), end
    others = set(api.tool_names()) - {tool, "rccl-tests"}  # which prints the same table as nccl-tests
    assert {api.parse_text(other, text).status for other in others} == {"unknown"}
