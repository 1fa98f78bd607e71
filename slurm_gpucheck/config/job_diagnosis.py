"""The `[job_diagnosis]` table: a site's own signatures for the output of jobs."""

from typing import Any

from slurm_gpucheck.config.schema import Section, setting

ROLES = ("fault", "last", "victim", "timeout", "counts", "teardown", "stopped", "finished", "harmless", "off")


class SignatureSettings(Section):
    table = "job_diagnosis.signatures.NAME"

    pattern: str = setting("", "A regular expression in RE2's syntax, sought in each line.")
    unless: str = setting("", "A line that also matches this expression is passed over.")
    role: str = setting("fault", "What the line says about the process that printed it.", choices=ROLES)
    cause: str = setting(
        "unknown",
        "The cause that a fault stands for.",
        choices=("none", "application", "gpu", "network", "host", "storage", "unknown"),
    )
    weight: int = setting(4, "Among several faults, the heaviest is the first failure.", least=1, most=5)
    meaning: str = setting("", 'Completes the sentence "The first failure was ...".')
    advice: str = setting("", "What the user should do.")
    suspect_node: bool = setting(False, "Whether the node deserves a test.")
    spreads: bool = setting(False, "Whether a culprit's peers print the line too.")
    blames_speaker: bool = setting(True, "Whether the process that prints the line is the one at fault.")


class JobDiagnosisSettings(Section):
    table = "job_diagnosis"

    signatures: dict[str, Any] = setting(
        {}, "Signatures by name. A shipped name changes that signature.", item=object
    )

    def verify(self, where: str) -> None:
        for name, table in self.signatures.items():
            SignatureSettings(table, f"{where}.signatures.{name}")
