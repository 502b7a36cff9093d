"""The command that `run` is about to start, and the files that it would read."""

import io
import json
import re
import sys
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any, Final

from dotenv.parser import parse_stream

_STRING: Final = r'("(?:\\.|[^"\\])*")'
_COMMENT: Final = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA: Final = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")


@dataclass
class Launch:
    """A command that is about to run, with the environment and files that it will see."""

    argv: list[str]
    environ: dict[str, str]
    folder: Path
    home: Path
    root: Path = Path("/")
    """Where the machine's own configuration is found."""
    unreadable: list[str] = field(default_factory=list)
    """The files that exist and could not be understood."""

    @property
    def name(self) -> str:
        # A Windows path splits at both kinds of slash.
        return re.sub(r"\.(cmd|exe|bat)$", "", PureWindowsPath(self.argv[0]).name.lower())

    @property
    def words(self) -> list[str]:
        """The arguments that can be options."""
        words = self.argv[1:]
        return words[: words.index("--")] if "--" in words else words

    def options(self, *flags: str) -> list[str]:
        """The value after each use of these flags, however it is attached."""
        values = []
        for word, following in zip(self.words, [*self.words[1:], ""], strict=False):
            for flag in flags:
                if word == flag:
                    values.append(following)
                elif word.startswith(f"{flag}=") or (len(flag) == 2 and word.startswith(flag)):
                    values.append(word.removeprefix(flag).removeprefix("="))
        return values

    def is_on(self, variable: str) -> bool:
        return is_on(self.environ.get(variable))

    def path(self, variable: str, default: Path) -> Path:
        return self.folder / (self.environ.get(variable) or default)

    def system_folder(self, linux: str, elsewhere: str, windows: str = "ProgramData") -> Path:
        parents = {"darwin": "Library/Application Support", "win32": windows}
        parent = parents.get(sys.platform)
        return self.root / parent / elsewhere if parent else self.root / "etc" / linux

    def nearby(self, *names: str) -> list[Path]:
        """These files in the working directory, in each folder above it, and at home."""
        folders = dict.fromkeys([self.folder, *self.folder.parents, self.home])
        return [folder / name for folder in folders for name in names]

    def text(self, path: Path) -> str:
        """Empty if there is no such file."""
        try:
            return path.read_text("utf-8-sig") if path.is_file() else ""
        except (OSError, UnicodeDecodeError):
            self.unreadable.append(str(path))
            return ""

    def json(self, path: Path) -> dict[str, Any]:
        return self.parse(parse_json, self.text(path), str(path))

    def toml(self, path: Path) -> dict[str, Any]:
        return self.parse(tomllib.loads, self.text(path), str(path))

    def dotenv(self, path: Path) -> dict[str, str]:
        lines = parse_stream(io.StringIO(self.text(path)))
        # JavaScript's dotenv also reads `NAME: value`, which Python's takes for a mistake.
        return {
            (line.key or "".join(re.findall(r"\w+", line.original.string)[:1])): line.value or ""
            for line in lines
            if line.key or line.error
        }

    def dotenvs_naming(self, variables: Iterable[str], *more: str) -> list[Path]:
        """The nearby `.env` files, and those at the paths in `more`, that set such a variable."""
        wanted = set(variables)
        return [path for path in self.nearby(".env", *more) if wanted & self.dotenv(path).keys()]

    def parse(self, loads: Callable[[str], object], text: str, source: str) -> dict[str, Any]:
        try:
            document = loads(text) if text.strip() else {}
        except ValueError:
            document = None
        if isinstance(document, dict):
            return document
        self.unreadable.append(source)
        return {}


def parse_json(text: str) -> object:
    """Agents allow comments and trailing commas in their JSON."""
    return json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)))


def dig(document: object, *keys: str) -> Any:
    """The value under these keys, or None if the document has another shape."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def is_on(value: object) -> bool:
    return bool(value) and str(value).lower() not in ("0", "false", "no", "off")
