"""The output of `iperf3 -J`, which exits 0 even when it could not connect."""

from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.tools.common import Judged, Unreadable, adapter, json_in


@adapter("net", "iperf3")
def judge(text: str) -> Judged:
    document = json_in(text)
    if "error" in document:
        raise Unreadable(str(document["error"]))
    end = document["end"]
    sums = [end["sum_received"], *filter(None, [end.get("sum_received_bidir_reverse")])]
    rate = min(float(each["bits_per_second"]) for each in sums) / 1e9
    measurements = [Measurement("throughput", rate, "Gb/s")]
    if "retransmits" in end.get("sum_sent", {}):
        measurements.append(Measurement("retransmits", float(end["sum_sent"]["retransmits"]), ""))
    summary = f"{rate:.4g} Gb/s received"
    verdict = (
        Finding("net", Status.PASS, summary) if rate else Finding("net", Status.FAIL, summary, Action.RECHECK)
    )
    return [verdict], measurements
