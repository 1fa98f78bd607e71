import pytest

from tests.support.tool_output import RULE, perftest

PEAK_AND_AVERAGE = "BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]"
RESULTS = '{\n"results": {\n"MsgSize": 65536,\n"BW_average": %s,\n"MsgRate": 0.190735\n}\n}\n'


@pytest.mark.parametrize(
    ("heading", "rows", "figure"),
    [
        (f"#iterations {PEAK_AND_AVERAGE}  CPU_Util[%]", "65536 900 0.00 92.50 0.17\t 5.07", 92.5),
        (f"#sl #iterations {PEAK_AND_AVERAGE}", "65536 3 900 95.00 92.50 0.17", 92.5),
        (
            f"#iterations {PEAK_AND_AVERAGE} BW Port1[Gb/sec] MsgRate Port1[Mpps]",
            "64 9 0 92.5 1 46 0.5",
            92.5,
        ),
        ("#iterations BW peak[MB/sec] BW average[MB/sec]", "65536 900 0.00 10000.00", 83.89),
        (
            f"#iterations {PEAK_AND_AVERAGE}",
            "2 900 0 0.04 2.6\nConflicting CPU frequency: 2 != 3\n64 9 0 92.5 1",
            92.5,
        ),
        (
            "#iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] 99% percentile[usec]",
            "2 9 1 9 1.2 1.3 4",
            1.3,
        ),
        ("#iterations t_avg[usec] tps average", "2 900 1.30 384615.00", 1.3),
    ],
)
def test_a_figure_is_found_by_its_heading(verdict, heading, rows, figure):
    table = f"{RULE}\n #bytes     {heading}\n {rows}\n"
    assert verdict("perftest", f"{table}{RULE}\n") == ("pass", figure)
    assert verdict("perftest", table) == ("unknown", None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (perftest(0), ("fail", 0)),
        (perftest(-3), ("unknown", None)),
        (perftest(390) + " Completion with error at client\n", ("fail", None)),
        (" Failed status-transport retry counter exceeded (12): wr_id 0 syndrom 0x81\n", ("fail", None)),
        ("Couldn't allocate MR\nfailed to create mr\n", ("unknown", None)),
        (RESULTS % "100.00", ("pass", 100)),
        (RESULTS % "11920.93", ("pass", 100)),
        (RESULTS.replace('"', "") % "100.00", ("pass", 100)),
    ],
)
def test_each_verdict(verdict, text, expected):
    assert verdict("perftest", text) == expected
