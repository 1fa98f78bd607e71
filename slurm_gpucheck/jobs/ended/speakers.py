"""Who printed a line, from the labels that launchers and libraries put on it."""

import re

from slurm_gpucheck.jobs.ended.log import Speaker

RANK_LABEL = re.compile(r"\[rank ?(\d{1,7})\]:")
_BEFORE_RANK_LABEL = re.compile(r"(?=\[rank\d{1,7}\]:)")
_OTHER_GLOBAL_RANK = re.compile(
    r"\[\d{1,9},(\d{1,7})\]<std(?:out|err)>"  # mpirun --tag-output
    r"|^\[(\d{1,7})\] "  # mpiexec -prepend-rank
    r"|\[(?:rank|RANK)[ :=]{0,2}(\d{1,7})\]"  # Lightning and many loggers
    r'|^\{.{0,400}?"(?:global_)?rank": ?"?(\d{1,7})\b'  # a logger that writes JSON
    r"|^\(\w*Worker rank=(\d{1,7}) "  # vLLM
    r"|(?:default_pg\)|\[PG 0|PG GUID 0) Rank (\d{1,7})\]"  # in the default group, it is the global rank
)
# PyTorch before 2.2 gives only this, which counts within a group that it does not name.
RANK_IN_GROUP = re.compile(r"\[Rank (\d{1,7})\]")
_NAMES_A_GROUP = re.compile(r"\[PG ")
_TASK = re.compile(r" {0,6}(\d{1,6}): ")  # srun --label
_PDSH_NODE = re.compile(r"(?!python|mlx)([a-z][a-z_-]{0,40}\d[\w.-]{0,60}): ")
_LOCAL_RANK = re.compile(r"\[(?:default|trainer)(\d{1,3})\]:")  # torchrun --tee
_NCCL_PROCESS = re.compile(r"(?<![\w.-])([A-Za-z0-9][\w.-]{0,63}):(\d{1,8}):\d{1,8} \[(\d{1,2})\] ")
_MPI_HOST = re.compile(
    r"(?:\[[\d.]+\] )?\[(?!rank|RANK)([A-Za-z][\w.-]{0,63}):\d{3,8}[ :\d]{0,20}\] "
)  # also UCX
_JSON_HOST = re.compile(r'\{.{0,400}?"(?:host|hostname|node)": ?"([A-Za-z][\w.-]{0,63})"')
_NCCL_DEVICE = re.compile(r" \[\d\d?\] ")  # the end of that, which is far quicker to seek
_LABELS = re.compile(r"^.{0,120}?\[rank\d+\]: ?|^ *\d+: |\[default\d+\]:|\[[EWF]\d{0,4} [^\]]{0,80}\] ")


def split_by_rank(line: str) -> list[str]:
    """Ranks write into each other's lines. Each part keeps the labels that began the line."""
    if line.find("[rank", 1) < 0:
        return [line]
    start, *parts = _BEFORE_RANK_LABEL.split(line)
    if not parts:
        return [line]
    if len(start) > 24 and not start.endswith((" ", ":")):  # another process's unfinished line
        return [start, *parts]
    return [start + parts[0], *parts[1:]]


def speaker_of(line: str) -> Speaker:
    task, pdsh_label = _number(_TASK.match(line)), _PDSH_NODE.match(line)
    node = pdsh_label[1] if pdsh_label else None
    if "[" not in line and "(" not in line and "{" not in line:  # every other label has a bracket
        return Speaker(None, node, task)
    rank, local_rank = _global_rank(line), _number(_LOCAL_RANK.search(line))
    if _NCCL_DEVICE.search(line) and (process := _NCCL_PROCESS.search(line)):
        return Speaker(rank, process[1], task, local_rank, int(process[2]), f"GPU {process[3]}")
    if host := _MPI_HOST.match(line) or _JSON_HOST.match(line):
        node = host[1]
    return Speaker(rank, node, task, local_rank)


def without_labels(line: str) -> str:
    return _LABELS.sub("", line).strip()


def _global_rank(line: str) -> int | None:
    found = RANK_LABEL.search(line) or _OTHER_GLOBAL_RANK.search(line)
    if not found and not _NAMES_A_GROUP.search(line):
        found = RANK_IN_GROUP.search(line)
    return _number(found)


def _number(found: re.Match[str] | None) -> int | None:
    return int(found[found.lastindex or 0]) if found else None
