import json
import shutil
import socket
import subprocess
import time

import pytest

MODES = [[], ["-R"], ["-P2"], ["--bidir"], ["-u", "-l1000"], ["-R", "-P2", "-fM"], ["--get-server-output"]]
HEADING = "- - - - -\n[ ID] Interval           Transfer     Bitrate         Retr\n"
CLIENT = "Connecting to host n2, port 5201\n"
SERVER = "Server listening on 5201\nAccepted connection from n1, port 4000\n"
DONE = "\niperf Done.\n"


def row(rate, rest, stream="  5"):
    return f"[{stream}]   0.00-2.00   sec  1.00 GBytes  {rate}/sec  {rest}\n"


SENT, RECEIVED = row("9.50 Gbits", "3   sender"), row("9.40 Gbits", "receiver")
NOTHING = row("0.00 bits", "receiver")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with open("/proc/net/tcp") as sockets:
        return f"0100007F:{port:04X} 00000000:0000 0A" in sockets.read()


@pytest.mark.skipif(not shutil.which("iperf3"), reason="needs iperf3")
@pytest.mark.parametrize("form", [[], ["--json"]], ids=["text", "json"])
def test_both_ends_of_the_real_iperf3_in_each_mode(verdict, form):
    started = []
    try:
        for mode in MODES:
            port = free_port()
            shared = ["timeout", "60", "iperf3", "-p", str(port), *form]
            started.append(
                subprocess.Popen([*shared, "-s1B", "127.0.0.1"], stdout=subprocess.PIPE, text=True)
            )
            while not is_listening(port):
                assert started[-1].poll() is None
                time.sleep(0.01)
            client = [*shared, "-c", "127.0.0.1", "-t1", "-b", "10M" if "-P2" in mode else "20M", *mode]
            started.append(subprocess.Popen(client, stdout=subprocess.PIPE, text=True))
        outputs = [program.communicate()[0] for program in started]
    finally:
        for program in started:
            program.terminate()
    for output in outputs:
        status, gbits = verdict("iperf3", output)
        assert status == "pass" and 0.003 < gbits.expected < 0.03, output


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CLIENT + HEADING + SENT + RECEIVED + DONE, ("pass", 9.4)),
        ('send_parameters:\n{\n\t"tcp":\ttrue\n}\n' + CLIENT + SENT + RECEIVED + DONE, ("pass", 9.4)),
        (SERVER + HEADING + row("9.40 Gbits", "receiver", "101"), ("pass", 9.4)),
        (HEADING + SENT + RECEIVED, ("pass", 9.4)),
        (CLIENT + HEADING + row("1000 MBytes", "sender") + row("1000 MBytes", "receiver"), ("pass", 8.389)),
        (CLIENT + row("9.50 Gbits", "0  1 MBytes"), ("unknown", None)),
        (CLIENT + HEADING + SENT, ("unknown", None)),
        (CLIENT + HEADING + SENT + RECEIVED + row("9.50 Gbits", "sender", "  7"), ("unknown", None)),
        (CLIENT + HEADING + SENT + NOTHING + DONE, ("fail", 0)),
        (CLIENT + HEADING + SENT + NOTHING, ("unknown", None)),
        (SERVER + HEADING + SENT + NOTHING, ("pass", 9.5)),
        (SERVER + HEADING + NOTHING, ("fail", 0)),
        (SERVER + HEADING + RECEIVED + "iperf3: interrupt - the server has terminated\n", ("pass", 9.4)),
        (SERVER + HEADING + RECEIVED + "iperf3: the client has terminated\n", ("unknown", None)),
        (CLIENT + row("1.00 Gbits", "0.1 ms  2/8 (25%)") + "[  5] Sent 8 datagrams\n" + DONE, ("pass", 0.75)),
        ("iperf3: error - unable to connect to server: Connection refused\n", ("unknown", None)),
    ],
)
def test_its_text(verdict, text, expected):
    assert verdict("iperf3", text) == expected


@pytest.mark.parametrize(
    ("start", "expected"), [("accepted_connection", ("pass", 2)), ("connecting_to", ("fail", 0))]
)
def test_only_a_client_knows_that_nothing_arrived(verdict, start, expected):
    parts = {
        "start": {start: {"host": "n1"}},
        "end": {"sum_sent": {"bits_per_second": 2e9}, "sum_received": {"bits_per_second": 0}},
    }
    stream = [json.dumps({"event": name, "data": data}) for name, data in parts.items()]
    assert verdict("iperf3", json.dumps(parts)) == expected
    assert verdict("iperf3", "\n".join(stream)) == expected
    assert verdict("iperf3", stream[0]) == ("unknown", None)
