"""Error messages that show the source."""

import linecache
from collections.abc import Mapping, Sequence

from symtile.errors import CompileError

Position = tuple[str, int, int]
"""A file, and a line and byte column counted from 1."""

_MAX_CALLERS = 8


def _excerpt(position: Position, heading: str, sources: Mapping[str, Sequence[str]]) -> str:
    file, line, column = position
    lines = sources.get(file) or linecache.getlines(file)
    text = f"{file}:{line}:{column}: {heading}"
    if not 1 <= line <= len(lines):
        return text
    code = lines[line - 1].strip()
    before = lines[line - 1].encode(errors="replace")[: max(column - 1, 0)].decode(errors="ignore")
    return f"{text}\n    {code}\n    {' ' * len(before.lstrip())}^"


def located(
    message: str, positions: Sequence[Position], sources: Mapping[str, Sequence[str]]
) -> CompileError:
    """An error at the first position, which was called from each of the others in turn."""
    if not positions:
        return CompileError(message)
    callers = list(dict.fromkeys(positions[1:]))[:_MAX_CALLERS]
    parts = [_excerpt(positions[0], message, sources)]
    parts += [_excerpt(position, "called from here", sources) for position in callers]
    return CompileError("\n".join(parts))
