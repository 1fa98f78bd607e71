"""Removing what launchers and terminals add to a program's output."""

import re
from collections import defaultdict

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# Open MPI's --tag-output. It tags each write, so a tag may also stand in the middle of a line.
_MPIRUN_TAG = re.compile(r"(?:\[[^\[\]\s]{1,80}\]){1,2}<std(?:out|err|diag)>:")
# What container and CI logs put before each line.
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)(?: |$)")
# `3: ` of srun --label, `[3] ` of MPICH and Intel MPI, and `[pod/a/b] ` of kubectl.
_TASK_LABEL = re.compile(r" *(\d+:|\[\d{1,6}\]|\[pod/\S+\])(?: |$)")
_IPERF_STREAM = re.compile(r"\[\d+\] +[\d.]+-[\d.]+ +sec")  # `[101]` is no label there
# `node1: ` of pdsh and clush. Tools start their own messages in the same way, as in `fio: ...`, so a name
# counts as a host only if it also stands before a line that is no message: part of a table, or key=value.
_HOST_BEFORE_DATA = re.compile(r"([\w.-]+:) (?:[#|+{\[]|--| +\S|\w+=\S*\s*$|\d;)")


def without_labels(text: str) -> str:
    """The output as the programs wrote it. Tasks that wrote at the same time come one after another."""
    text = _COLOUR.sub("", text).lstrip("\ufeff").replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a page
    lines = [_without_timestamp(line) for line in text.splitlines()]
    has_host_labels = _has_host_labels(lines)
    lines_of_task = defaultdict(list)
    for line in lines:
        task, content = _split_label(line, has_host_labels)
        lines_of_task[task].append(content.rstrip())
    joined = "\n".join(line for task_lines in lines_of_task.values() for line in task_lines)
    # A last line with no end may have been cut, and adapters look for that.
    return joined + "\n" if text[-1:].isspace() else joined


def _without_timestamp(line: str) -> str:
    stamp = _TIMESTAMP.match(line)
    return line[stamp.end() :] if stamp else line


def _has_host_labels(lines: list[str]) -> bool:
    hosts = {label[1] for line in lines if (label := _HOST_BEFORE_DATA.match(line))}
    if not hosts:
        return False
    labelled = sum(1 for line in lines if line.partition(" ")[0] in hosts)
    return labelled > sum(1 for line in lines if line.strip()) / 2


def _split_label(line: str, has_host_labels: bool) -> tuple[str, str]:
    if "<std" in line and (tag := _MPIRUN_TAG.search(line)):
        before = line[: tag.start()]
        is_timestamp = re.fullmatch(r"\[?\w{3} \w{3} [ \d]\d [\d:]{8} \d{4}\]?", before)
        return tag[0], _MPIRUN_TAG.sub("", line[tag.start() :] if is_timestamp else line)
    label = _TASK_LABEL.match(line)
    if label and not _IPERF_STREAM.match(line):
        return label[1], line[label.end() :]
    first_word, _, rest = line.partition(" ")
    if has_host_labels and first_word.endswith(":"):
        return first_word, rest
    return "", line
