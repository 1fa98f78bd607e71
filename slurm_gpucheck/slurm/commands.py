"""The back end on Slurm's own commands. It is always there, and it is the only one that hooks use."""

import os
import re
from collections.abc import Iterator, Sequence

from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.slurm.model import Job, Node, Reservation
from slurm_gpucheck.slurm.runner import Runner

_NODE_FIELDS = "NodeList StateComplete Reason User TimeStamp Comment PartitionName Available Gres".split()
_JOB_FIELDS = "JobID State Partition Reason NodeList Name admin_comment StartTime EndTime".split()
_MAX_COMMENT = 4000
_EMPTY = ("(null)", "none", "Unknown")


class CommandSlurm:
    """Its methods are the interface: another back end overrides those that it can do better."""

    name = "Slurm's commands"

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    def nodes(self, names: Sequence[str] | None = None) -> list[Node]:
        """All nodes, or those of `names` that exist, in one call and in no order."""
        if names is not None and not names:
            return []
        # For all nodes, like ones share a row: a row for each costs sinfo seven times as much at 4,000.
        only = ["--Node", f"--nodes={_listed(names)}"] if names else []
        found: dict[str, Node] = {}
        for row in self._rows("sinfo", _NODE_FIELDS, *only):
            hosts, state, reason, user, since, comment, partition, available, gres = row
            up = (partition,) if available == "up" else ()
            shared = frozenset(state.lower().split("+")), reason, user, _seconds(since), comment
            for name in _expanded(hosts):
                found[name] = Node(name, *shared, found[name].partitions + up if name in found else up, gres)
        return list(found.values())

    def node(self, name: str) -> Node:
        for node in self.nodes([name]):
            return node
        raise SlurmError(f"Slurm has no node {name!r} in any partition")

    def drain(self, names: Sequence[str], reason: str) -> None:
        """Overwrites any reason: read the nodes first."""
        self._update_nodes(names, state="drain", reason=reason)

    def undrain(self, names: Sequence[str]) -> None:
        """Unlike RESUME, this leaves a person's DOWN in place."""
        self._update_nodes(names, state="undrain")

    def revive(self, names: Sequence[str]) -> None:
        """Clears DOWN too. Only for fenced nodes that are DOWN under our reason, which no person gives."""
        self._update_nodes(names, state="resume")

    def reboot(self, name: str) -> None:
        """With neither ASAP nor a next state: both can return the node to service untested."""
        self.runner.run("scontrol", "reboot", name)

    def set_comment(self, name: str, comment: str) -> None:
        self._update_nodes([name], comment=comment)

    def set_admin_comment(self, job_id: str, comment: str) -> None:
        """Adds to what is there: other tools use the field too."""
        before = "".join(job.admin_comment for job in self.jobs(f"--jobs={job_id}") if job.id == job_id)
        if comment not in before and len(before) < _MAX_COMMENT:
            whole = "; ".join(filter(None, [before, comment]))
            self.runner.run("scontrol", "update", f"jobid={job_id}", f"admincomment={whole}")

    def reservations(self) -> list[Reservation]:
        found = []
        for line in self.runner.run("scontrol", "--oneliner", "show", "reservation").splitlines():
            # Reversed, so that the first of a key wins over look-alikes in a comment.
            fields = dict(reversed(re.findall(r"(?:^| )(\w+)=(\S*)", line)))
            if "ReservationName" in fields:
                found.append(
                    Reservation(
                        fields["ReservationName"],
                        "" if fields.get("Nodes") in _EMPTY else fields.get("Nodes", ""),
                        fields.get("State") == "ACTIVE",
                        frozenset(filter(None, fields.get("Flags", "").lower().split(","))),
                        _seconds(fields.get("StartTime", "")),
                        _seconds(fields.get("EndTime", "")),
                    )
                )
        return found

    def reserve(self, name: str, nodes: Sequence[str], start: str = "now", minutes: str = "infinite") -> None:
        """For this user alone. A fence never ends by itself, as a waiting job would start at that moment."""
        self.runner.run(
            "scontrol", "create", "reservation", f"reservationname={name}", f"starttime={start}",
            f"duration={minutes}", f"users={os.getuid()}", f"nodes={_listed(nodes)}",
            "flags=MAINT,IGNORE_JOBS",
        )  # fmt: skip

    def delete_reservation(self, name: str) -> None:
        self.runner.run("scontrol", "delete", f"reservationname={name}")

    def jobs(self, *filters: str) -> list[Job]:
        """`filters` are squeue's options."""
        return [
            Job(
                job_id,
                state.lower(),
                tuple(partition.split(",")),
                why,
                nodes,
                name,
                comment,
                _seconds(start),
                _seconds(end),
            )
            for job_id, state, partition, why, nodes, name, comment, start, end in self._rows(
                "squeue", _JOB_FIELDS, *filters
            )
        ]

    def accounted_jobs(self, *filters: str) -> list[Job]:
        """From the accounting database, where the site has one. `filters` are sacct's options."""
        fields = "--format=JobIDRaw,State,NodeList,Start,End"
        output = self.runner.run(
            "sacct", "--allusers", "--allocations", "--noheader", "--parsable2", fields, *filters
        )
        return [
            Job(
                job_id,
                state.lower().partition(" ")[0],
                nodes=nodes * (" " not in nodes),
                start=_seconds(start),
                end=_seconds(end),
            )
            for job_id, state, nodes, start, end in (line.split("|") for line in output.splitlines())
        ]

    def submit(self, script: str, *options: str) -> str:
        """Returns the batch job's id."""
        options = (*self.runner.settings.job_options, *options)
        return self.runner.run("sbatch", "--parsable", *options, stdin=script).strip().partition(";")[0]

    def cancel(self, *filters: str) -> None:
        """`filters` are job ids or scancel's options. A job that has ended is no error."""
        self.runner.run("scancel", "--quiet", *filters)

    def switches(self) -> dict[str, str]:
        """Each leaf switch or block, with its host list. Empty if Slurm has no topology."""
        lines = self.runner.run("scontrol", "show", "topology").splitlines()
        rows = (dict(re.findall(r"(\w+)=(\S+)", line)) for line in lines)
        leaves = (row for row in rows if "Nodes" in row and row.get("Level", "0") == "0")
        return {name: row["Nodes"] for row in leaves if (name := row.get("SwitchName", row.get("BlockName")))}

    def _rows(self, program: str, fields: Sequence[str], *options: str) -> Iterator[tuple[str, ...]]:
        # Reasons and comments can hold anything, line breaks too, so fields end in a mark nobody can guess.
        mark = f"|{os.urandom(6).hex()}|"
        layout = ",".join(f"{field}:{mark}" for field in fields)
        output = self.runner.run(program, "--noheader", "--all", *options, f"--Format={layout}")
        cells = iter("" if cell in _EMPTY else cell for cell in output.split(mark))
        return ((first.strip(), *rest) for first, *rest in zip(*[cells] * len(fields), strict=False))

    def _update_nodes(self, names: Sequence[str], **changes: str) -> None:
        fields = (f"{key}={value}" for key, value in changes.items())
        self.runner.run("scontrol", "update", f"nodename={_listed(names)}", *fields)


def _listed(names: Sequence[str]) -> str:
    if len(names) < 100:  # spares hooks the import; only a long list could pass the limit of an argument
        return ",".join(names)
    from slurm_gpucheck.system.hostlist import fold

    return fold(names)


def _expanded(hosts: str) -> Sequence[str]:
    if "[" not in hosts:  # spares hooks the import
        return hosts.split(",") if hosts else ()
    from slurm_gpucheck.system.hostlist import expand

    return expand(hosts)


def _seconds(text: str) -> float | None:
    return float(text) if text.isdigit() else None
