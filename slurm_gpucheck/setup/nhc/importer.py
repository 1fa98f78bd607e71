"""Converting an nhc.conf line by line. A variable that differs between nodes gives a rule for each value."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from slurm_gpucheck.config.general import SiteCommand
from slurm_gpucheck.config.host import KINDS
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.model.results import Word
from slurm_gpucheck.setup.nhc import files, hardware, processes, programs, shell  # noqa: F401 - they register
from slurm_gpucheck.setup.nhc.call import COMMAND, CONVERTERS, Call, Table
from slurm_gpucheck.setup.nhc.lines import EVERY_NODE, Line, opposite, read_lines, scope_of
from slurm_gpucheck.setup.nhc.shell import LookUp, NeedsShellError, NotCarriedError

T = TypeVar("T")
Targets = tuple[str, ...]  # a node must fit them all
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_MOST_CASES = 64
_NHC_PATH = "/sbin:/usr/sbin:/bin:/usr/bin"
_OF_NHC_ITSELF = re.compile(
    r"(?:NHC|DFI?|MCELOG|NVIDIA|DETACHED|RM)_.*|TIMEOUT|MARK_OFFLINE|DEBUG|VERBOSE|SILENT|TS|HOSTNAME|MCELOG"
    r"|LOGFILE|RESULTFILE|O(?:N|FF)LINE_NODE|MAX_SYS_UID|IGNORE_EMPTY_NOTE|FORCE_SETSID"
)


class Outcome(Word):
    NATIVE = "native"
    COVERED = "covered"  # a built-in check does it already, or the line only sets a variable
    COMMAND = "command"
    DROPPED = "dropped"


class ImportedLine(NamedTuple):
    line: int
    text: str
    outcome: Outcome
    why: str = ""  # why it was dropped and what to do, or how it differs from NHC
    tables: tuple[Table, ...] = ()


class _UndecidedError(Exception):
    """The line uses this variable, whose value has not been chosen."""


class _Result(NamedTuple):
    tables: list[Table]
    notes: list[str]
    assigned: dict[str, str]


class Importer:
    def __init__(self) -> None:
        self.only_observes = False  # the file has NHC mark no node offline
        self._values: dict[str, list[tuple[Targets, str | None]]] = {
            "PATH": [((), _NHC_PATH)]
        }  # newest first
        self._exported: dict[str, None] = {}

    def convert(self, text: str) -> list[ImportedLine]:
        return [self._convert(line) for line in read_lines(text)]

    def _convert(self, line: Line) -> ImportedLine:
        try:
            if not line.target or not line.check:
                raise NotCarriedError(
                    "it is not `TARGET || CHECK`, so NHC skips it too; correct or remove it"
                )
            return self._converted(line)
        except NotCarriedError as error:
            for name in re.findall(r"(?:^|\s)([A-Za-z_]\w*)=", line.check):
                self._assign(name, (line.target,), None)
            return ImportedLine(line.number, line.text, Outcome.DROPPED, str(error))

    def _converted(self, line: Line) -> ImportedLine:
        tables: list[Table] = []
        notes: list[str] = []
        cases = list(self._cases(lambda look_up: self._run(line, look_up), (line.target,), {}))
        results = [(targets, result) for targets, result in cases if isinstance(result, _Result)]
        failures = [result for _, result in cases if isinstance(result, NotCarriedError)]
        if not results:
            raise failures[0]
        for targets, result in results:
            scope = scope_of(targets, notes)
            tables += [_verified(Table(table.kind, scope | table.keys)) for table in result.tables]
            notes += result.notes
        for targets, result in results:
            for name, value in result.assigned.items():
                notes.append(self._set(name, targets, value))
        notes += [f"on other nodes it is left out: {failure}" for failure in failures]
        if re.search(r"(?<!\\)\\[^\\\s.\"']", line.text):
            notes.append("as in NHC, one level of backslashes is lost")
        outcome = Outcome.NATIVE if tables else Outcome.COVERED
        if any(table.kind == COMMAND for table in tables):
            outcome = Outcome.COMMAND
        return ImportedLine(line.number, line.text, outcome, "; ".join(dict.fromkeys(notes)), tuple(tables))

    def _cases(
        self, work: Callable[[LookUp], T], targets: Targets, chosen: dict[str, str | None]
    ) -> Iterator[tuple[Targets, T | NotCarriedError]]:
        """The result of `work` for each set of nodes on which its variables have the same values."""

        def look_up(name: str) -> str | None:
            if name not in chosen:
                raise _UndecidedError(name)
            return chosen[name]

        pending = [(targets, chosen)]
        for _ in range(_MOST_CASES * _MOST_CASES):
            if not pending:
                return
            targets, chosen = pending.pop(0)
            try:
                yield targets, work(look_up)
            except NotCarriedError as error:
                yield targets, error
            except _UndecidedError as undecided:
                name = str(undecided)
                pending += [(nodes, chosen | {name: value}) for nodes, value in self._choices(name, targets)]
            if len(pending) > _MOST_CASES:
                break
        raise NotCarriedError(f"its variables have over {_MOST_CASES} sets of values; write a line for each")

    def _choices(self, name: str, targets: Targets) -> list[tuple[Targets, str | None]]:
        """The last assignment that a node fits gives its value."""
        choices: list[tuple[Targets, str | None]] = []
        undecided = [targets]
        for nodes, value in self._values.get(name, ()):
            left = []
            for known in undecided:
                further = [target for target in nodes if target != EVERY_NODE and target not in known]
                if any(opposite(target) in known for target in further):
                    left.append(known)
                else:
                    choices.append(((*known, *further), value))
                    left += [(*known, *further[:n], opposite(missed)) for n, missed in enumerate(further)]
            undecided = left
            if len(undecided) + len(choices) > _MOST_CASES:
                break
        return [*choices, *((known, None) for known in undecided)]

    def _run(self, line: Line, of_file: LookUp) -> _Result:
        result = _Result([], [], {})

        def look_up(name: str) -> str | None:
            return result.assigned[name] if name in result.assigned else of_file(name)

        def exported() -> dict[str, str]:
            values = {name: look_up(name) for name in self._exported}
            return {name: value for name, value in values.items() if value is not None}

        try:
            for words in shell.commands(line.check, look_up):
                self._run_command(words, result, look_up, exported)
        except NeedsShellError:
            call = Call(["bash"], look_up, exported)
            if not programs.shell_line(call, line.check):
                raise
            return _Result(call.tables, call.notes, {})
        return result

    def _run_command(
        self, words: list[str], result: _Result, look_up: LookUp, exported: Callable[[], dict[str, str]]
    ) -> None:
        is_export = words[0] in ("export", "declare", "readonly")
        words = [word for word in words[1:] if not word.startswith("-")] if is_export else words
        given = {}
        while words and _ASSIGNMENT.match(words[0]):
            name, _, value = words.pop(0).partition("=")
            given[name] = value
        if is_export or not words:
            names = [*given, *words] if is_export else [name for name in given if name == "PATH"]
            self._exported |= dict.fromkeys(name for name in names if not _OF_NHC_ITSELF.fullmatch(name))
            result.assigned.update(given)
            return
        if words[0] in ("[[", "if", "for", "while", "case", "{", "!"):
            raise NeedsShellError(f"the shell's `{words[0]}`")
        if words[0] != "check_ps_loadavg" and any(
            name in word for word in words for name in shell.NODE_COUNTS
        ):
            raise NotCarriedError("only a load limit can follow the node's own CPUs; write the number")
        call = Call(words, lambda name: given.get(name) or look_up(name), lambda: exported() | given)
        CONVERTERS.get(call.name, programs.other)(call)
        if not call.tables and not call.notes:
            raise NotCarriedError("it lacks an argument, so it checks nothing; correct the line")
        result.tables.extend(call.tables)
        result.notes.extend(call.notes)

    def _set(self, name: str, targets: Targets, value: str) -> str:
        """Returns what becomes of the variable."""
        self._assign(name, targets, value)
        if name == "MARK_OFFLINE" and targets == (EVERY_NODE,):
            self.only_observes = value == "0"
            if self.only_observes:
                return 'NHC drains nothing here, so the config has mode = "observe", for the GPU checks too'
        elif name == "MARK_OFFLINE" and value == "0":
            raise NotCarriedError(
                'these nodes will be drained; to spare them, give their rules severity = "warn"'
            )
        if _OF_NHC_ITSELF.fullmatch(name) and not name.startswith(("MCELOG_MAX", "NHC_AUTH")):
            return "a setting of NHC's own, which is not needed"
        return "its value is written into the lines that use it"

    def _assign(self, name: str, targets: Targets, value: str | None) -> None:
        self._values.setdefault(name, []).insert(0, (targets, value))


def _verified(table: Table) -> Table:
    try:
        if table.kind == COMMAND:
            SiteCommand(table.keys, "the command")
        else:
            KINDS[table.kind](table.keys, f"the {table.kind} rule")
    except ConfigError as error:
        raise NotCarriedError(f"{error}; correct the line") from None
    return table
