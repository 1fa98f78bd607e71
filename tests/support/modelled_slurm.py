"""A model of Slurm and its nodes, in which the real sweeper and the real door run.

It keeps its own account of what each node owes, and asserts the rules at every write.
"""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from slurm_gpucheck.deep.node_checks import NodeChecks, NodeResult
from slurm_gpucheck.model.reason import PREFIX, Reason
from slurm_gpucheck.model.results import Action, Finding, Report, Status
from slurm_gpucheck.remote.fast_checks import FastChecks
from slurm_gpucheck.remote.steps import Cancelled
from slurm_gpucheck.remote.task import Answer
from slurm_gpucheck.slurm.model import Job, Node, Reservation, Topology
from slurm_gpucheck.sweeper.node_tasks import NodeEvidence, ReadEvidence, ReadJournal
from slurm_gpucheck.sweeper.remedies.reset import ResetGpus

SHARED = "port-state"  # the one fault here that can make a storm
FAST_CHECKS = (SHARED, "row-remap", "xid")


class Fault(NamedTuple):
    check: str
    action: Action
    cure: str = "none"  # or reset, or reboot

    @property
    def finding(self):
        return Finding(self.check, Status.FAIL, f"planted in {self.check}; out since x", self.action)


LATE_XID = Fault("xid", Action.REBOOT, "reboot")


@dataclass
class Host:
    name: str
    faults: dict = field(default_factory=dict)  # by check
    flags: set = field(default_factory=set)  # drain, down, invalid_reg, powered_down
    reason: str = ""
    since: float = 0
    comment: str = ""
    extra: str = ""
    busy: bool = False
    boots: int = 0
    # What the rules are judged by, which the sweeper cannot see:
    owes: set = field(default_factory=set)  # the checks that it must pass before a user may have it
    is_out: bool = False  # it has an incident
    a_persons: bool = False
    held: bool = False
    remedies: int = 0
    evidence_fresh: bool = False

    @property
    def ours(self):
        return "drain" in self.flags and self.reason.startswith(PREFIX)

    def returned(self):
        self.flags -= {"drain", "down"}
        self.reason, self.owes, self.remedies = "", set(), 0
        self.is_out = self.a_persons = self.held = False


class ModelledSlurm:
    """`meanwhile` runs before each read, and `mishap` around each call: they play the rest of the world.

    Slurm has no compare-and-set, so people do not act between a read and the writes right after it.
    """

    def __init__(self, names, settings, world):
        self.hosts = {name: Host(name) for name in names}
        self.settings, self.world = settings, world
        self.block_hosts = {}
        self.fences, self.test_jobs, self.overrides = {}, {}, []
        self.now, self.seen, self.by_others = 1e9, Counter(), False

    @contextmanager
    def used_by_others(self):
        """A hook's or a person's calls happen at one moment."""
        self.by_others = True
        yield
        self.by_others = False

    def fenced(self, name):
        return any(name in names for names in self.fences.values())

    def _read(self):
        if not self.by_others:
            self.world.meanwhile()
            self.world.mishap()

    def _write(self, names=(), change=None):
        if not self.by_others:
            self.world.mishap()
        for host in map(self.hosts.get, names):
            assert not host.a_persons, f"{host.name}: a person's drain was touched"
            change(host)

    def _verify(self):
        for host in self.hosts.values():
            if host.flags or self.fenced(host.name):
                continue
            is_excess = host.owes == {SHARED} and SHARED in self.world.stormed
            assert is_excess or not host.owes, f"{host.name} is in service with no pass of {host.owes}"
            assert not host.held, f"{host.name} was undrained while held"
            if is_excess:
                self.seen["returned past the cap"] += 1
            host.returned()
        if not self.by_others:
            self.world.mishap()

    def nodes(self, names=None):
        if names is not None and not names:
            return []
        self._read()
        testing = {name for job in self.test_jobs.values() if job.state == "running" for name in job.nodes}
        found = []
        for host in self.hosts.values() if names is None else map(self.hosts.get, names):
            base = "allocated" if host.busy or host.name in testing else "idle"
            states = frozenset(host.flags if "down" in host.flags else {base, *host.flags})
            shown = host.reason, "root", host.since, host.comment, ("gpu",), "gpu:8", host.extra
            found.append(Node(host.name, states, *shown))
        return found

    def nodes_and_reservations(self):
        """In the order that is worse for the sweeper."""
        reservations = self.reservations()
        return self.nodes(), reservations

    def node(self, name):
        return self.nodes([name])[0]

    def reservations(self):
        self._read()
        fences = [Reservation(name, ",".join(names), True) for name, names in self.fences.items()]
        return fences + [Reservation(override.name, "", False) for override in self.overrides]

    def drain(self, names, reason, extra=None):
        def change(host):
            is_a_hold = Reason.parse(reason).word == "held"
            assert self.by_others or not host.held or is_a_hold, f"{host.name}: a hold was overwritten"
            host.flags.add("drain")
            host.reason, host.since, host.is_out = reason, self.now, True
            host.extra = host.extra if extra is None else extra
            self.seen[Reason.parse(reason).word] += 1

        self._write(names, change)
        self._verify()

    def undrain(self, names, flags=frozenset({"drain"})):
        def change(host):
            assert self.fenced(host.name), f"{host.name} was undrained with no fence"
            assert not host.held, f"{host.name} was undrained while held"
            assert not self.world.paused_for_long(), "a node was undrained in a pause"
            host.flags -= flags
            host.reason = host.reason if "down" in host.flags else ""

        self._write(names, change)
        self._verify()

    def revive(self, names):
        self.undrain(names, {"drain", "down"})

    def set_extra(self, names, text):
        self._write()
        for name in names:
            assert self.hosts[name].extra[:1] in ("", "{"), "a site's Extra field was overwritten"
            self.hosts[name].extra = text
        self._verify()

    def set_comment(self, name, comment):
        self.hosts[name].comment = comment

    def power_up(self, names):
        for name in names:
            self.hosts[name].flags.discard("powered_down")
        self._verify()

    def reboot(self, name):
        assert self.hosts[name].ours and not self.fenced(name)
        self._write([name], lambda host: self._remedy(host, "reboot"))
        self.world.after_a_reboot(self.hosts[name])
        self._verify()

    def _remedy(self, host, kind):
        host.remedies += 1
        assert getattr(self.settings, kind), f"a {kind} that the site has not switched on"
        assert host.remedies <= self.settings.max_remedies, f"{host.name}: too many remedies"
        assert host.evidence_fresh and not host.busy and not host.held
        host.evidence_fresh = False
        host.boots += kind == "reboot"
        host.faults = {check: f for check, f in host.faults.items() if f.cure not in (kind, "reset")}
        self.seen[f"did {kind}"] += 1

    def reserve(self, name, nodes):
        self._write()
        self.fences[name] = list(nodes)
        self._verify()

    def delete_reservation(self, name):
        self._write()
        assert name not in self.test_jobs
        del self.fences[name]
        self._verify()

    def partitions(self):
        return []

    def topology(self, name):
        return Topology()

    def blocks(self):
        return self.block_hosts

    def drain_script(self, names, reason):
        return ""

    def submit(self, request):
        self._write()
        self.test_jobs[request.reservation] = Job(request.reservation, "pending", nodes=request.nodes)
        self._verify()
        return request.reservation

    def job(self, job_id):
        self._read()
        job = self.test_jobs.get(job_id)
        if job and not any(self.hosts[name].flags or self.hosts[name].busy for name in job.nodes):
            job = self.test_jobs[job.id] = job._replace(state="running")
        return job

    def jobs_in_reservation(self, name):
        self._read()
        return [self.test_jobs[name]] if name in self.test_jobs else []

    def cancel(self, job_ids):
        self._write()
        for job_id in job_ids:
            self.test_jobs.pop(job_id, None)
        self._verify()

    def answer(self, host, task, in_job):
        """What `gpucheck` on that node would say."""
        if isinstance(task, ReadEvidence):
            host.evidence_fresh = True
            return NodeEvidence({}, (), [])
        if isinstance(task, ReadJournal):
            return []
        if isinstance(task, ResetGpus):
            assert in_job and not host.a_persons
            self._remedy(host, "reset")
        if isinstance(task, FastChecks):
            return self._judge(host, FAST_CHECKS, "fast", in_job)._replace(judged=FAST_CHECKS)
        if isinstance(task, NodeChecks):
            report = self._judge(host, task.checks, "memory", in_job)
            if self.world.trouble(0.08):
                host.faults[LATE_XID.check] = LATE_XID
                host.owes.add(LATE_XID.check)
                self.seen["a fault during a test"] += 1
            return NodeResult(report)
        return None

    def _judge(self, host, checks, passes_as, in_job):
        failures = [host.faults[check].finding for check in checks if check in host.faults]
        is_overtaken_by_a_release = host.reason.startswith(f"{PREFIX}released")
        if in_job and not is_overtaken_by_a_release:
            host.owes = (host.owes - set(checks)) | {failure.check for failure in failures}
        findings = failures or [Finding(passes_as, Status.PASS, "fine")]
        return Report(host.name, tuple(findings), boot_id=str(host.boots), deep=True)


class ModelledSteps:
    def __init__(self, slurm, job_id, stop):
        self.slurm, self.job_id, self.stop = slurm, job_id, stop

    def each(self, nodes, task, seconds):
        return self.run([{node: task} for node in nodes], seconds)

    def run(self, groups, seconds):
        if groups and self.stop.is_set():
            raise Cancelled("the test was stopped")
        answers = {}
        for name, task in (item for group in groups for item in group.items()):
            host = self.slurm.hosts[name]
            if "powered_down" in host.flags or self.slurm.world.trouble(0.03):
                answers[name] = Answer(problem="no answer", lost=True)
            else:
                answers[name] = Answer(self.slurm.answer(host, task, bool(self.job_id)))
        if groups:
            self.slurm.world.meanwhile()
        return answers
