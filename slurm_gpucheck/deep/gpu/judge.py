"""From a node's GPU measurements to findings. Pure, so it is tested on recorded figures."""

from collections.abc import Iterator, Sequence

from slurm_gpucheck.checks.registry import fail, unknown
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.deep.gpu import judge_compute, judge_copies
from slurm_gpucheck.deep.gpu.judge_compute import Results
from slurm_gpucheck.deep.gpu.measure import Measured, Tested
from slurm_gpucheck.deep.gpu.speed import Verdicts, Yardstick
from slurm_gpucheck.model.results import Action, Finding, Measurement, Status

_LAST_TEST = {"memory": "memory", "compute": "compute", "bandwidth": "host"}
# CUDA's errors that a correct kernel gets only from the hardware: ECC, NVLink, and faults while it ran.
_HARDWARE_ERRORS = {214, 220, 700, 702, 714, 715, 716, 717, 718, 719}
_OUT_OF_MEMORY = 2


def judge(
    measured: Measured, checks: Sequence[str], profile: Profile, peer_percent: float, cuda: int | None = None
) -> tuple[list[Finding], list[Measurement]]:
    """`cuda` is the newest CUDA that the driver runs."""
    findings: list[Finding] = []
    measurements: list[Measurement] = []
    yardstick = Yardstick(profile.floors, peer_percent)
    for check in checks:
        verdicts = [
            *_verdicts(check, measured, checks, profile, yardstick),
            *_gaps(check, measured.gpus, cuda),
        ]
        measurements += [v._replace(check=check) for v in verdicts if isinstance(v, Measurement)]
        own = [v._replace(check=check) for v in verdicts if isinstance(v, Finding)]
        if all(finding.status is Status.WARN for finding in own):
            own.append(Finding(check, Status.PASS, _proof(check, measured)))
        findings += own
    return findings, measurements


def _verdicts(
    check: str, measured: Measured, checks: Sequence[str], profile: Profile, yardstick: Yardstick
) -> Verdicts:
    def results(test: str) -> Results:
        return [(each.gpu, each.results[test]) for each in measured.gpus if test in each.results]

    if check == "memory":
        yield from judge_copies.memory(results("memory"), yardstick)
    elif check == "compute":
        yield from judge_compute.judge(results("compute"), yardstick)
        if "bandwidth" not in checks:
            yield from judge_copies.pcie(results("compute"), profile.pcie_generation)
    else:
        yield from judge_copies.copies(results("hbm"), results("host"), yardstick)
        yield from judge_copies.pcie(results("host"), profile.pcie_generation)
        yield from judge_copies.matrix([each.gpu for each in measured.gpus], measured.pairs, yardstick)
        if mishap := measured.pairs_mishap:
            text = f"copies between GPUs stopped: {mishap.text}"
            broken = mishap.test == "peers" and (mishap.kind == "hung" or mishap.code in _HARDWARE_ERRORS)
            yield fail(None, text, Action.RESET) if broken else unknown(None, text)


def _gaps(check: str, gpus: Sequence[Tested], cuda: int | None) -> Iterator[Finding]:
    """What stops every GPU alike is likelier the software. What stops only one is that GPU."""
    lacking = [
        (each.gpu, each.mishap) for each in gpus if each.mishap and _LAST_TEST[check] not in each.results
    ]
    if len(lacking) == len(gpus) and all(mishap.test == "start" for _, mishap in lacking):
        extra = f"cuda{min(13, (cuda or 13000) // 1000)}"
        fix = f"in slurm-gpucheck's source folder run: pip install '.[{extra}]'"
        yield unknown(None, f"CUDA cannot be used ({lacking[0][1].text[:120]}); {fix}")
        return
    for gpu, mishap in lacking:
        peers_work = any(mishap.test in each.results for each in gpus)
        what = "gives no CUDA context" if mishap.test == "start" else f"stopped in {mishap.test}"
        text = f"{what}: {mishap.text}"
        if mishap.kind == "error" and mishap.test == "start":
            broken = peers_work and mishap.code is not None
        elif mishap.kind == "hung" or mishap.code in _HARDWARE_ERRORS:
            broken = peers_work or len(gpus) == 1
        else:
            broken = peers_work and (mishap.kind == "crashed" or mishap.code not in (None, _OUT_OF_MEMORY))
        own_test = _LAST_TEST[check] == mishap.test or (check, mishap.test) == ("bandwidth", "hbm")
        blamed = broken and (own_test or mishap.test == "start")
        yield fail(gpu, text, Action.RESET) if blamed else unknown(gpu, text)


def _proof(check: str, measured: Measured) -> str:
    results = [each.results[_LAST_TEST[check]] for each in measured.gpus]
    where = f"on {len(results)} GPU(s)"
    if check == "memory":
        size = sum(result["tested"] for result in results) / 1e9
        return f"{size:,.1f} GB {where} held {min(result['patterns'] for result in results)} patterns"
    if check == "compute":
        products = sum(matmul["products"] for result in results for matmul in result["matmuls"].values())
        sms = sum(result["sms"]["reached"] for result in results)
        return f"{products:,} products ({', '.join(results[0]['matmuls'])}) and {sms} SMs agree {where}"
    return f"copies verified {where}" + (f", and for {len(measured.pairs)} pairs" if measured.pairs else "")
