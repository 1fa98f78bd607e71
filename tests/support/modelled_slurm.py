"""A model of Slurm and its nodes, in which the real sweeper runs. It asserts the rules at every write."""

from dataclasses import dataclass
from types import SimpleNamespace

from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.model.results import Action, Finding, Report, Status
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.probes import saved
from slurm_gpucheck.remote.steps import Answer, Cancelled
from slurm_gpucheck.slurm.model import Job, Node, Reservation

SHARED = "nic-state"  # the one fault here that can make a storm


@dataclass
class Fault:
    check: str
    action: Action
    cure: str  # reset, reboot or none

    @property
    def finding(self):
        return Finding(self.check, Status.FAIL, "planted", self.action)


@dataclass
class Host:
    name: str
    fault: Fault | None = None
    reason: str = ""  # drained if set
    since: float = 0
    down: bool = False
    busy: bool = False
    boots: int = 0
    # What the rules are judged by, which the sweeper cannot see:
    owes: frozenset = frozenset()  # the checks that it must pass before a user may have it
    held: bool = False
    remedies: int = 0
    evidence_fresh: bool = False

    @property
    def a_persons(self):
        return bool(self.reason) and not self.reason.startswith("gpucheck: ")

    def returned(self):
        self.reason, self.down, self.owes, self.held, self.remedies = "", False, frozenset(), False, 0


class ModelledSlurm:
    """`meanwhile` runs before each read, and `mishap` around each call: they play the rest of the world.

    Slurm has no compare-and-set, so people do not act between a read and the writes right after it.
    """

    runner = SimpleNamespace(program=str)

    def __init__(self, names, settings, meanwhile, mishap):
        self.hosts = {name: Host(name) for name in names}
        self.settings, self.meanwhile, self.mishap = settings, meanwhile, mishap
        self.fences, self.test_jobs, self.overrides = {}, {}, []
        self.now, self.storms, self.seen = 1e9, lambda: (), set()

    def fenced(self, name):
        return any(name in names for names in self.fences.values())

    def _read(self):
        self.meanwhile()
        self.mishap()

    def _write(self, names, change):
        self.mishap()
        for host in map(self.hosts.get, names):
            assert not host.a_persons, f"{host.name}: a person's drain was touched"
            change(host)
        self._verify()

    def _verify(self):
        for host in self.hosts.values():
            exposed = not host.reason and not self.fenced(host.name)
            assert not (exposed and host.owes), f"{host.name} is in service with no pass of {set(host.owes)}"
            assert not (host.held and not host.reason), f"{host.name} was undrained while held"
            if exposed:
                host.remedies = 0
        self.mishap()

    def nodes(self, names=None):
        self._read()
        testing = {name for job in self.test_jobs.values() if job.state == "running" for name in job.nodes}
        found = []
        for host in self.hosts.values() if names is None else map(self.hosts.get, names):
            base = "down" if host.down else "allocated" if host.busy or host.name in testing else "idle"
            states = frozenset([base, "drain"] if host.reason else [base])
            found.append(Node(host.name, states, host.reason, "root", host.since, "", ("gpu",), "gpu:8"))
        return found

    def node(self, name):
        return self.nodes([name])[0]

    def reservations(self):
        self._read()
        fences = [Reservation(name, ",".join(names), True) for name, names in self.fences.items()]
        return fences + [Reservation(override.name, "", False) for override in self.overrides]

    def drain(self, names, reason):
        def change(host):
            assert not host.held, f"{host.name}: a hold was overwritten"
            host.reason, host.since = reason, self.now
            self.seen.add(Reason.parse(reason).word)

        self._write(names, change)

    def undrain(self, names):
        self._write(names, lambda host: setattr(host, "reason", ""))

    def revive(self, names):
        self._write(names, lambda host: vars(host).update(reason="", down=False))

    def reboot(self, name):
        assert self.hosts[name].reason and not self.fenced(name)
        self._write([name], lambda host: self._remedy(host, "reboot"))

    def _remedy(self, host, kind):
        host.remedies += 1
        assert getattr(self.settings, kind), f"a {kind} that the site has not switched on"
        assert host.remedies <= self.settings.max_remedies, f"{host.name}: too many remedies"
        assert host.evidence_fresh and not host.busy and not host.held
        host.evidence_fresh, host.owes = False, frozenset(self.settings.checks)
        host.boots += kind == "reboot"
        if host.fault and host.fault.cure in (kind, "reset"):
            host.fault = None
        self.seen.add(f"did {kind}")

    def reserve(self, name, nodes):
        self._write([], None)
        self.fences[name] = list(nodes)
        self._verify()

    def delete_reservation(self, name):
        self._write([], None)
        assert name not in self.test_jobs
        del self.fences[name]
        self._verify()

    def submit(self, script, *options):
        self._write([], None)
        fence = next(option for option in options if option.startswith("--reservation=")).partition("=")[2]
        self.test_jobs[fence] = Job(fence, "pending", nodes=self.fences[fence])
        self._verify()
        return fence

    def jobs(self, wanted):
        self._read()
        job = self.test_jobs.get(wanted.partition("=")[2])
        if job and not any(self.hosts[name].reason or self.hosts[name].busy for name in job.nodes):
            job = self.test_jobs[job.id] = job._replace(state="running")
        return [job] if job else []

    def cancel(self, wanted):
        self._write([], None)
        self.test_jobs.pop(wanted.partition("=")[2], None)
        self._verify()

    def answer(self, host, task, in_job):
        """What `gpucheck` on that node would say."""
        if task["op"] == "evidence":
            host.evidence_fresh = True
            return {"snapshot": saved.to_json(Snapshot(host.name, "deep")), "journal": []}
        if task["op"] == "reset":
            assert in_job and not host.a_persons
            self._remedy(host, "reset")
        if task["op"] != "suite":
            return {}
        fault, findings = host.fault, []
        for check in task["checks"]:
            shows = fault and (fault.check == "memory") == (check == "memory")
            findings.append(fault.finding if shows else Finding(check, Status.PASS, "fine"))
            if in_job and (not shows or fault.check in self.storms()):
                host.owes -= {check}
            elif in_job:
                host.owes |= {check} if host.owes else set()
        report = Report(host.name, tuple(findings), boot_id=str(host.boots), deep=True)
        return {"report": report.to_json(), "profile": "", "raw": {}}


class ModelledSteps:
    def __init__(self, slurm, silent, job_id, stop):
        self.slurm, self.silent, self.job_id, self.stop = slurm, silent, job_id, stop

    def each(self, nodes, task, seconds):
        return self.run([{node: task} for node in nodes], seconds)

    def run(self, groups, seconds):
        if groups and self.stop.is_set():
            raise Cancelled("the test was stopped")
        answers = {}
        for name, task in (item for group in groups for item in group.items()):
            host = self.slurm.hosts[name]
            if host.down or self.silent():
                answers[name] = Answer(problem="no answer", lost=True)
            else:
                answers[name] = Answer(self.slurm.answer(host, task, bool(self.job_id)))
        if groups:
            self.slurm.meanwhile()
        return answers
