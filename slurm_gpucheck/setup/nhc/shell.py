"""As much of bash as an nhc.conf uses: quotes, variables, arithmetic and lists of commands."""

import ast
import re
from collections.abc import Callable, Iterator

# NHC sets these on each node, so arithmetic keeps them as unknowns.
NODE_COUNTS = ("HW_SOCKETS", "HW_CORES", "HW_THREADS")
_CONSTANT = ""
_LONGEST_VALUE, _LONGEST_SUM = 8192, 200
_EXPANSION = r"\$\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)|\$\(nproc\)|`nproc`|\$\{[^{}]*\}|\$\w+|\$\(|`"
_TOKEN = re.compile(
    rf"""(?P<space>\s+)|(?P<silence>(?<!\S)(?:\d?>&\d|(?:\d?>>?|&>|>&|<)\s*/dev/null))
    |(?P<operator>&&|\|\||[;|&<>()])|(?P<single>'[^']*')|(?P<double>"(?:\\.|[^"\\])*")
    |(?P<escaped>\\.)|(?P<expansion>{_EXPANSION})|(?P<plain>[^'"])""",
    re.VERBOSE | re.DOTALL,
)

LookUp = Callable[[str], str | None]  # None for a variable that is not set
Sum = dict[str, float]  # the factor of each of NODE_COUNTS, and the constant


class NotCarriedError(Exception):
    """Its text says why a line cannot be carried over, and what to do."""


class NeedsShellError(NotCarriedError):
    """Only a real shell could say what the line means."""

    def __init__(self, what: str) -> None:
        super().__init__(f"it uses {what}; put it in a script, and run that as a [commands.NAME]")


def commands(line: str, look_up: LookUp) -> Iterator[list[str]]:
    """The words of each command in `a && b; c`. Each is expanded only when it is asked for."""
    words: list[str] = []
    word: str | None = None
    position = 0
    while position < len(line):
        token = _TOKEN.match(line, position)
        if token is None:
            raise NotCarriedError("a quote is not closed, so bash cannot read it either; correct the line")
        kind, text, position = token.lastgroup, token[0], token.end()
        if text == "#" and word is None:
            break
        if kind == "operator" and text not in ("&&", ";"):
            raise NeedsShellError(f"the shell's `{text}`")
        pieces = _pieces(kind, text, look_up, is_assignment=bool(re.match(r"\w+=", word or "")))
        for number, piece in enumerate(pieces):
            if number and word is not None:
                words.append(word)
                word = None
            if piece or kind in ("single", "double"):
                word = (word or "") + piece
        if len(word or "") > _LONGEST_VALUE:
            raise NotCarriedError(f"a word is longer than {_LONGEST_VALUE} characters; shorten it")
        if kind == "operator" and words:
            yield words
            words = []
    if word is not None:
        words.append(word)
    if words:
        yield words


def _pieces(kind: str | None, text: str, look_up: LookUp, is_assignment: bool) -> list[str]:
    """The token's text. A word ends between any two pieces."""
    if kind in ("space", "silence", "operator"):
        return ["", ""]
    if kind == "single":
        return [text[1:-1]]
    if kind == "double":
        return [_within_quotes(text[1:-1], look_up)]
    if kind == "expansion":
        value = _expanded(text, look_up)
        return [value] if is_assignment else re.split(r"\s+", value)
    return [text[-1]]


def _within_quotes(text: str, look_up: LookUp) -> str:
    def replace(found: re.Match[str]) -> str:
        return found[0][1] if found[0].startswith("\\") else _expanded(found[0], look_up)

    return re.sub(rf'\\[$`"\\]|{_EXPANSION}', replace, text)


def _expanded(text: str, look_up: LookUp) -> str:
    if text in ("$(nproc)", "`nproc`"):
        return "HW_THREADS"
    if text.startswith("$(("):
        return _written(arithmetic(_within_quotes(text[3:-2], look_up), look_up))
    variable = re.fullmatch(r"\$(\w+)|\$\{(\w+)(?::?-([^}]*))?\}", text)
    if not variable:
        raise NeedsShellError("a command's output" if text in ("$(", "`") else f"`{text:.40}`")
    name, default = variable[1] or variable[2], variable[3]
    value = name if name in NODE_COUNTS else look_up(name)
    if default is not None and not value:
        return _within_quotes(default, look_up).strip("'\"")
    if value is None:
        raise NotCarriedError(f"this file gives ${name} no fixed value; set it in the file, and import again")
    return value


def arithmetic(text: str, look_up: LookUp) -> Sum:
    problem = NotCarriedError(f"{text!r:.50} is no sum of whole numbers that we can read; write the number")
    if len(text) > _LONGEST_SUM:
        raise problem

    def value(node: ast.expr, depth: int) -> Sum:
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            return {_CONSTANT: node.value}
        if isinstance(node, ast.Name) and node.id in NODE_COUNTS:
            return {node.id: 1}
        if isinstance(node, ast.Name) and depth == 0:
            return value(ast.parse(_expanded(f"${node.id}", look_up), mode="eval").body, 1)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return {key: -factor for key, factor in value(node.operand, depth).items()}
        if isinstance(node, ast.BinOp):
            return _combined(value(node.left, depth), node.op, value(node.right, depth))
        raise ValueError

    try:
        return value(ast.parse(text.strip(), mode="eval").body, 0)
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError):
        raise problem from None


def _combined(left: Sum, operator: ast.operator, right: Sum) -> Sum:
    if isinstance(operator, ast.Add | ast.Sub):
        sign = 1 if isinstance(operator, ast.Add) else -1
        return {key: left.get(key, 0) + sign * right.get(key, 0) for key in left | right}
    if isinstance(operator, ast.Mult) and left.keys() == {_CONSTANT}:
        left, right = right, left
    if right.keys() != {_CONSTANT}:
        raise ValueError
    number = right[_CONSTANT]
    if isinstance(operator, ast.Mult):
        return {key: factor * number for key, factor in left.items()}
    if isinstance(operator, ast.Div) and left.keys() == {_CONSTANT}:
        return {_CONSTANT: int(left[_CONSTANT] / number)}
    if isinstance(operator, ast.Div):
        return {key: factor / number for key, factor in left.items()}
    raise ValueError


def _written(total: Sum) -> str:
    terms = [f"{factor:.15g}*{key}" if key else f"{factor:.15g}" for key, factor in total.items()]
    return terms[0] if total.keys() == {_CONSTANT} else f"({'+'.join(terms)})"
