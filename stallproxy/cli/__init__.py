"""The command line, one file a command."""

import argparse
import re
import shlex
import sys
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Final

from stallproxy import __version__
from stallproxy.cli.startup import fill_standard_descriptors, load_command

COMMANDS: Final = {
    "serve": "run the proxy (the default)",
    "demo": "show the same faults without and with the proxy; needs no key or network",
    "mock": "run a faulty upstream to try clients against",
    "run": "run a command behind a proxy of its own",
    "status": "show your running proxies and their open streams",
    "report": "sum up the trail, or tell one request's story",
}


def main(argv: Sequence[str] | None = None) -> int:
    fill_standard_descriptors()
    words = list(sys.argv[1:] if argv is None else argv)
    name = words.pop(0) if words and words[0] in COMMANDS else None
    command = load_command(name or "serve")
    from stallproxy.config.settings import SettingsError  # only now that it is loaded

    parser = _parser(name, command.__doc__)
    command.add_arguments(parser)
    if name is None and words and not words[0].startswith("-"):
        # Before parsing, since the flags that follow are another program's.
        parser.error(_unknown_word(words))
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        parser.error(_unknown(unknown, arguments))
    try:
        status: int = command.main(arguments)
    except SettingsError as error:
        for line in str(error).splitlines():
            print(f"stallproxy: {line}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status


def _parser(name: str | None, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="stallproxy",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    if name is None:
        listing = "\n".join(f"  {command:8}{summary}" for command, summary in COMMANDS.items())
        parser.usage = "%(prog)s [command] [options]"
        parser.description = f"{description}\n\ncommands:\n{listing}"
    else:
        parser.prog = f"stallproxy {name}"
        parser.usage = "%(prog)s [options]"
        parser.description = description
    parser.add_argument("--version", action="version", version=f"stallproxy {__version__}")
    return parser


def _unknown(words: list[str], arguments: argparse.Namespace) -> str:
    if words[0] == "--" and words[1:]:
        return _use_run(words[1:])
    if not words[0].startswith("-"):
        return _unknown_word(words)
    flag = words[0].partition("=")[0]
    if flag == "--watch":
        return "--watch belongs to run, as in: stallproxy run --watch llm.test -- COMMAND"
    flags = ["--help", "--version", *(f"--{name.replace('_', '-')}" for name in vars(arguments))]
    if near := get_close_matches(flag, flags, n=1):
        return f"unknown argument {flag}: did you mean {near[0]}?"
    return f"unknown argument {flag}: see --help"


def _unknown_word(words: list[str]) -> str:
    word = words[0]
    if "://" in word:
        return "a URL needs its flag: --upstream URL"
    if word in COMMANDS:
        return f"the command goes first: stallproxy {word} [options]"
    if near := get_close_matches(word, COMMANDS, n=1, cutoff=0.7):
        return f"unknown argument {word}: did you mean {near[0]}?"
    if re.fullmatch(r"[A-Za-z./][\w./-]*", word):
        return f"unknown command {word}: {_use_run(words)}"
    return f"unknown argument {word.partition('=')[0]}: see --help"


def _use_run(command: list[str]) -> str:
    return f"to run a program behind the proxy, write: stallproxy run -- {shlex.join(command)}"
