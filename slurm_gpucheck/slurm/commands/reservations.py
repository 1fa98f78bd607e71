"""Reading and changing reservations, with scontrol."""

import os
from collections.abc import Sequence

from slurm_gpucheck.slurm.commands.base import Commands, Row, host_list, unix_time
from slurm_gpucheck.slurm.model import FAR_AHEAD_WEEKS, Reservation

# Fifty years. Slurm plans a job with no time limit for one year, and some sites allow ten.
_FAR_AHEAD = (f"starttime=now+{FAR_AHEAD_WEEKS}weeks", "duration=1")


class ReservationCommands(Commands):
    def reservations(self) -> list[Reservation]:
        return [_reservation(record) for record in self._show("reservation") if "ReservationName" in record]

    def reserve(self, name: str, nodes: Sequence[str], minutes: int | None = None) -> None:
        self._create_reservation(
            name, host_list(nodes), ("starttime=now", f"duration={minutes or 'infinite'}")
        )

    def reserve_far_ahead(self, name: str, nodes: Sequence[str] = ()) -> None:
        # Slurm purges a reservation whose nodes have all left slurm.conf.
        self._create_reservation(name, host_list(nodes) or "ALL", _FAR_AHEAD)

    def set_reservation_nodes(self, name: str, nodes: Sequence[str]) -> None:
        self.runner.run("scontrol", "update", f"reservationname={name}", f"nodes={host_list(nodes)}")

    def renew_far_ahead(self, name: str) -> None:
        self.runner.run("scontrol", "update", f"reservationname={name}", *_FAR_AHEAD)

    def delete_reservation(self, name: str) -> None:
        self.runner.run("scontrol", "delete", f"reservationname={name}")

    def _create_reservation(self, name: str, hosts: str, period: Sequence[str]) -> None:
        fields = [f"reservationname={name}", f"nodes={hosts}", f"users={os.getuid()}", *period]
        # MAINT lets it overlap other reservations, and take drained nodes.
        self.runner.run("scontrol", "create", "reservation", *fields, "flags=MAINT,IGNORE_JOBS")


def _reservation(record: Row) -> Reservation:
    return Reservation(
        name=record["ReservationName"],
        nodes=record.get("Nodes", ""),
        active=record.get("State") == "ACTIVE",
        flags=frozenset(flag for flag in record.get("Flags", "").lower().split(",") if flag),
        start=unix_time(record.get("StartTime", "")),
        end=unix_time(record.get("EndTime", "")),
    )
