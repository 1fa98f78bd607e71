"""The sweeper's rules for racks of 18 trays, with the real sweeper on the modelled Slurm."""

import json
from typing import NamedTuple

import pytest

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.drain.door import Door
from slurm_gpucheck.history.model import Kind
from slurm_gpucheck.model.rack import majority_domain
from slurm_gpucheck.model.results import Action, Finding, Report, Status
from slurm_gpucheck.monitoring.monitor import Monitor
from slurm_gpucheck.review import suspects
from slurm_gpucheck.review.stats.ledger import Ledger
from slurm_gpucheck.review.stats.spells import node_spells
from slurm_gpucheck.sweeper.racks.knowledge import Tray
from slurm_gpucheck.sweeper.racks.survey import ReadTray
from slurm_gpucheck.sweeper.workers import TEST
from slurm_gpucheck.system.hostlist import expand
from tests.support.modelled_slurm import ModelledSlurm
from tests.support.modelled_world import HistoryInMemory, World

BLOCKS = {"a": "a[01-18]", "b": "b[01-18]"}
A, B = map(expand, BLOCKS.values())
CHECKS = ("xid", "nvlink", "fabric", "clique")


class LinkFault(NamedTuple):
    check: str = "xid"
    action: Action = Action.RESET
    far_end: tuple | None = (14, 15)
    cure: str = "none"

    @property
    def finding(self):
        return Finding(self.check, Status.FAIL, "planted", self.action, far_end=self.far_end)


class Trays(ModelledSlurm):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.domains = {name: f"{name[0]}.1" for name in self.hosts}
        self.not_responding = []

    def nodes(self, names=None):
        return [
            node._replace(states=node.states | {"not_responding"})
            if node.name in self.not_responding
            else node
            for node in super().nodes(names)
        ]

    def answer(self, host, task, in_job):
        if isinstance(task, ReadTray):
            return Tray(True, bool(self.domains[host.name]), self.domains[host.name], f"CH{host.name[0]}")
        answer = super().answer(host, task, in_job)
        if isinstance(answer, Report):
            answer = self._judge(host, CHECKS, "fast", in_job)
            return answer._replace(judged=CHECKS, domain=self.domains[host.name])
        return answer


class Site(World):
    def __init__(self, sent, blocks=BLOCKS, sweeper=None, **tables):
        super().__init__(0)
        self.calm, self.sent = True, sent
        notify = {"command": ["sh", "-c", f"cat >>{sent}; echo >>{sent}"], "command_input": "json"}
        own = {"checks": ["fast"], "roll_call_hours": 0, "repeat_limit": 2, **(sweeper or {})}
        self.config = Config({"sweeper": own, "watch": {"failed_jobs": False}, "notify": notify, **tables})
        unlimited = self.config.section(SweeperSettings).__dict__ | {"max_remedies": 99}
        self.slurm = Trays(A + B, type("Settings", (), unlimited), self)
        self.slurm.block_hosts = blocks
        self.door = Door(self.config, self.slurm, lambda: self.slurm.now)
        self.history, self.monitor = HistoryInMemory("memory"), Monitor(self.config)
        self.restart()
        self.run()

    def restart(self):
        super().restart()
        self.context.monitor = getattr(self, "monitor", None)

    def run(self, rounds=6, seconds=10):
        for _ in range(rounds):
            self.round(seconds)
        assert not self.sweeper.workers.errors

    def pass_with_tests_running(self):
        self.one_pass()
        tests = {work.future for work in self.sweeper.workers.running if work.kind == TEST}
        for entry in [entry for entry in self.queue if entry[0] not in tests]:
            self.queue.remove(entry)
            future, job, stop = entry
            future.set_result(job(stop))

    def plant(self, names, fault):
        for name in names:
            self.slurm.hosts[name].faults[fault.check] = fault
            with self.slurm.used_by_others():
                self.door.drain(Report(name, (fault.finding,)))

    def mend(self, cure):
        """The switch works again. The GPUs still need `cure`, if there is one."""
        for host in self.slurm.hosts.values():
            host.faults = {check: fault._replace(cure=cure) for check, fault in host.faults.items() if cure}

    def out(self):
        return [name for name, host in self.slurm.hosts.items() if host.flags]

    def events(self, kind):
        return self.history.events(kinds=[kind])

    def messages(self):
        self.monitor.close()
        lines = self.sent.read_text().split("\n") if self.sent.exists() else []
        return [event for line in lines if line for event in json.loads(line)["events"]]


@pytest.fixture
def make_site(tmp_path):
    return lambda **options: Site(tmp_path / "sent", **options)


@pytest.mark.parametrize(
    ("fault", "blocks", "suspect"),
    [
        (LinkFault(), BLOCKS, "the switch tray behind NVLink 14 and 15 in rack a (chassis CHa)"),
        (LinkFault("nvlink"), {}, "the switch tray behind NVLink 14 and 15 in rack CHa"),
        (LinkFault("fabric", Action.INSPECT, ()), BLOCKS, "the switch trays of rack a (chassis CHa)"),
    ],
)
def test_a_switch_fault_is_one_incident_and_no_trays_offence(make_site, fault, blocks, suspect):
    site = make_site(blocks=blocks)
    for _ in range(2):  # an offence would reach the repeat limit
        for some in (A[:1], A[1:2], A[2:9], A[9:]):
            site.plant(some, fault)
            site.run(3)
        site.restart()
        site.run()
        assert site.out() == A and not site.stormed
        assert suspect in site.context.archive.incidents()["a01"].next_step
        site.mend(None)
        site.run(12)
        assert site.out() == []
        site.run(1, 4000)
    assert len(site.events(Kind.RACK_FAULT)) == len(site.events(Kind.RACK_OVER)) == 2
    assert {message["kind"] for message in site.messages()} == {"rack-fault"}
    assert suspects.rank(site.history, [], 0) == []
    ledger = Ledger(dict.fromkeys(A + B, 4), node_spells(site.history, A + B, 0), [])
    figures = ledger.figures(1e9, site.slurm.now)
    assert [(cause.name, cause.incidents) for cause in figures.causes] == [("rack-fault", 2)]
    assert figures.gpu_hours_lost > 2 * 72 * 60 / 3600


def test_trays_that_are_silent_as_their_test_begins_stay_in_their_racks_incident(make_site):
    site = make_site(blocks={})
    site.restart()
    site.plant(A, LinkFault())
    site.pass_with_tests_running()
    site.slurm.not_responding = A[:4]
    assert site.sweeper.workers.nodes_in() >= set(A[:4])
    site.pass_with_tests_running()
    site.slurm.not_responding = []
    site.run()
    assert [event.device for event in site.events(Kind.RACK_FAULT)] == ["CHa"]
    assert sorted(site.context.racks.incidents["CHa"].trays) == A


@pytest.mark.parametrize(
    ("names", "fault", "seconds_apart"),
    [
        (A[:6], LinkFault(far_end=None), 0),  # each GPU's own link
        (A[:2] + B[:2], LinkFault(), 0),
        (A[:3], LinkFault(), 600),
    ],
)
def test_look_alikes_stay_each_nodes_own_incident(make_site, names, fault, seconds_apart):
    site = make_site()
    for name in names:
        site.plant([name], fault)
        site.run(2, seconds_apart / 2)
    site.run()
    assert site.events(Kind.RACK_FAULT) == []
    assert [(m["kind"], sorted(m["nodes"])) for m in site.messages()] == [("drained", names)]


def test_two_racks_are_two_incidents(make_site):
    site = make_site()
    site.plant(A + B[:4], LinkFault())
    site.run()
    assert [event.device for event in site.events(Kind.RACK_FAULT)] == ["a", "b"]


def test_the_breaker_spares_only_one_racks_worth(make_site):
    site = make_site()
    site.plant(A + B, LinkFault("nvlink"))
    assert site.out() == A + B[:4]


def test_one_tray_at_a_time_tries_a_remedy_until_the_switch_works(make_site):
    site = make_site(sweeper={"reset": True})
    site.plant(A, LinkFault())
    site.run(60, 120)
    assert 2 <= len(site.events(Kind.REMEDY)) <= 10 and site.events(Kind.HELD) == []
    site.mend("reset")
    site.run(15, 600)
    assert site.out() == [] and len(site.events(Kind.RACK_OVER)) == 1


def test_a_tray_that_stays_broken_is_then_judged_alone(make_site):
    site = make_site(sweeper={"reset": True})
    site.plant(A, LinkFault())
    site.run()
    site.mend("reset")
    site.slurm.hosts["a07"].faults["xid"] = LinkFault()
    site.run(40, 600)
    assert "a07 must now be judged alone" in site.events(Kind.RACK_OVER)[0].message
    assert site.out() == ["a07"] and "remedies did not help" in site.slurm.hosts["a07"].reason


def test_a_stray_stays_out_until_it_is_in_its_racks_clique(make_site):
    site = make_site()
    site.slurm.domains |= {"a03": "a.7"} | dict.fromkeys(B, "b.9") | {"b05": ""}
    site.run(3, 300)
    site.restart()
    site.run(10, 300)
    assert site.out() == ["a03"] and site.events(Kind.RESUMED) == []
    assert site.slurm.hosts["a03"].reason.startswith(
        "gpucheck: config the node is in clique 7, and rack a in clique 1"
    )
    site.slurm.domains["a03"] = "a.1"
    site.run()
    assert site.out() == []


def test_a_node_that_differs_only_for_a_moment_is_not_drained(make_site):
    site = make_site()
    site.slurm.domains["a03"] = "a.7"  # the first of its rack to join a new partition
    site.context.sleep = lambda seconds: site.slurm.domains.update(dict.fromkeys(A, "a.7"))
    site.run(3, 300)
    assert site.events(Kind.DRAINED) == [] and site.context.racks.racks["a"].domain == "a.7"


@pytest.mark.parametrize(
    ("tables", "warnings"), [({"mode": "observe"}, 1), ({"checks": {"clique": {"mode": "off"}}}, 0)]
)
def test_modes_hold_for_strays(make_site, tables, warnings):
    site = make_site(**tables)
    site.slurm.domains["a03"] = "a.7"
    site.run(3, 300)
    assert site.out() == [] and [event.status for event in site.events(Kind.FINDING)] == ["warn"] * warnings


@pytest.mark.parametrize(
    ("answers", "size", "majority"),
    [
        ("a" * 17 + "b", 18, "a"),
        ("a" * 18 + "b" * 17, 36, ""),
        ("aaaab", 18, "a"),
        ("ab", 2, ""),
        ("a", 1, ""),
    ],
)
def test_a_majority_must_be_plain(answers, size, majority):
    assert majority_domain(dict(enumerate(answers)), size) == majority
