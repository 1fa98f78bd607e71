"""`rails` on real namespaces with three NICs each."""

import pytest

pytestmark = pytest.mark.slurm


def wire(cluster, subnet_of, bridge_of):
    """Gives each node the interfaces rail0 and rail1."""
    for rail in (0, 1):
        cluster.run("sh", "-c", f"ip link add {bridge_of(rail)} up mtu 9000 type bridge || true")
        for number, node in enumerate(cluster.names, 1):
            space = (cluster.folder / f"slurm/run/{node}.ns").read_text().strip()
            make = (
                f"ip link add r{rail}-{node} mtu 9000 type veth peer name rail{rail} mtu 9000 netns {space}"
            )
            cluster.run("sh", "-ec", f"{make}; ip link set r{rail}-{node} master {bridge_of(rail)} up")
            address = f"{subnet_of(rail)}.{10 * rail + number}/24"
            on(cluster, node, f"ip addr add {address} dev rail{rail}; ip link set rail{rail} up")
    for node in cluster.names:
        on(cluster, node, "for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$f; done")


def on(cluster, node, script):
    cluster.control("node", node, "sh", "-ec", script)


def rails(cluster, scan):
    return scan(cluster, "--partition=gpu", "--checks=rails")


def test_arp_flux_is_seen_and_goes_away_with_the_advised_settings(make_cluster, scan):
    cluster = make_cluster(nodes=2, hardware=None)
    wire(cluster, lambda rail: "10.88.0", lambda rail: "fabric")
    before = rails(cluster, scan)
    assert before["by_status"] == {"fail": ["n1", "n2"]}
    for words in ("ARP flux: traffic for rail", "set arp_ignore=1", "traffic leaves by rail0"):
        assert words in before["text"]
    for report in before["nodes"]:
        advice = [
            line for f in report["findings"] for line in f["evidence"] if line.startswith(("ip", "sysctl"))
        ]
        on(cluster, report["node"], "\n".join([*advice, "ip neigh flush all"]))
    after = rails(cluster, scan)
    assert after["status"] == "pass", after["text"]


@pytest.fixture
def routed(make_cluster):
    """A subnet and a switch for each rail, with a router between them."""
    cluster = make_cluster(nodes=5, hardware=None)
    wire(cluster, lambda rail: f"10.88.{rail}", lambda rail: f"leaf{rail}")
    cluster.run(
        "sh",
        "-ec",
        "sysctl -w net.ipv4.ip_forward=1; for r in 0 1; do ip addr add 10.88.$r.254/24 dev leaf$r; done",
    )
    for node in cluster.names:
        on(
            cluster,
            node,
            "for r in 0 1; do ip route add 10.88.0.0/16 via 10.88.$r.254 dev rail$r metric 1$r; done",
        )
    return cluster


@pytest.mark.slow
def test_routed_rails_pass_until_the_router_stops(routed, scan):
    assert rails(routed, scan)["status"] == "pass"
    routed.run("sysctl", "-w", "net.ipv4.ip_forward=0")
    results = rails(routed, scan)
    assert results["status"] == "warn" and "rail0 and rail1 cannot reach each other" in results["text"]


@pytest.mark.parametrize(
    ("where", "fault", "words"),
    [
        ("node", "ip link set rail1 mtu 1500", "rail1 has MTU 1500, its peers 9000"),
        ("node", "ip addr flush rail1; ip addr add 10.88.0.99/24 dev rail1", "rail1 is in rail0's subnet"),
        ("node", "ip link set rail1 down", "rail1 is up on most of its peers"),
        ("switch", "ip link set r1-n2 nomaster", "rail1 does not get through"),
        ("switch", "ip link set r1-n2 mtu 1500", "rail1 at its full MTU does not get through"),
    ],
)
def test_one_nodes_fault_fails_that_node_alone(routed, scan, where, fault, words):
    on(routed, "n2", fault) if where == "node" else routed.run("sh", "-ec", fault)
    results = rails(routed, scan)
    assert results["by_status"]["fail"] == ["n2"] and words in results["text"], results["text"]
