import pytest

START = "VERSION=1.1.0\nnum_flows=4\n"
BOTH_WAYS = (
    f"{START}enable_write=1\nenable_read=1\nlocal_throughput=7800000000\nremote_throughput=7500000000\n"
)
ONE_WAY = f"{START}enable_write=1\nenable_read=0\nlocal_throughput=0\nremote_throughput=7500000000\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BOTH_WAYS, ("pass", 7.5)),
        (BOTH_WAYS.replace("\n", "  \n"), ("pass", 7.5)),
        (BOTH_WAYS.rstrip(), ("pass", 7.5)),
        (BOTH_WAYS[:-3], ("unknown", None)),
        (BOTH_WAYS.replace("7500000000", "0"), ("fail", 0)),
        (ONE_WAY, ("pass", 7.5)),
        (ONE_WAY.replace("75", "20") + ONE_WAY, ("pass", 2)),
        (ONE_WAY + START, ("unknown", None)),
        (f"{START}throughput_Mbps=7500.00\n", ("pass", 7.5)),
        (f"{START}throughput=7.50\nthroughput_units=Gbit/s\n", ("pass", 7.5)),
        (f"{START}request_size=1\nthroughput=54000.50\nlatency_mean=0.00002\n", ("pass", 54000.5)),
        (f"{START}request_size=1\nlocal_throughput=0\nremote_throughput=0\n", ("fail", 0)),
    ],
)
def test_each_verdict(verdict, text, expected):
    assert verdict("neper", text) == expected
