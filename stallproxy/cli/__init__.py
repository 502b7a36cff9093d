"""The command line, one file a command."""

import argparse
import sys
from collections.abc import Sequence
from typing import Final

from stallproxy import __version__
from stallproxy.cli.startup import fill_standard_descriptors, load_command

COMMANDS: Final = {
    "serve": "run the proxy (the default)",
    "demo": "show the same faults without and with the proxy; needs no key or network",
    "mock": "run a faulty upstream to try clients against",
    "run": "run a command behind a proxy of its own",
    "report": "sum up the trail, and suggest timeouts",
}


def main(argv: Sequence[str] | None = None) -> int:
    fill_standard_descriptors()
    words = list(sys.argv[1:] if argv is None else argv)
    named = bool(words) and words[0] in COMMANDS
    name = words.pop(0) if named else "serve"
    listing = "\n".join(f"  {command:8}{summary}" for command, summary in COMMANDS.items())
    command = load_command(name)
    from stallproxy.config.settings import SettingsError  # only now that it is loaded

    parser = argparse.ArgumentParser(
        prog=f"stallproxy {name}" if named else "stallproxy",
        usage="%(prog)s [options]" if named else "%(prog)s [command] [options]",
        description=command.__doc__ if named else f"{command.__doc__}\n\ncommands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"stallproxy {__version__}")
    command.add_arguments(parser)
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        parser.error(_unknown(unknown[0], parser))
    try:
        status: int = command.main(arguments)
    except SettingsError as error:
        for line in str(error).splitlines():
            print(f"stallproxy: {line}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status


def _unknown(word: str, parser: argparse.ArgumentParser) -> str:
    from difflib import get_close_matches

    if "://" in word and not word.startswith("-"):
        return "a URL needs its flag: --upstream URL"
    if word in COMMANDS:
        return f"the command goes first: stallproxy {word} [options]"
    word = word.partition("=")[0]
    flags = [flag for flag in parser.format_help().split() if flag.startswith("--")]
    near = get_close_matches(word, flags if word.startswith("-") else COMMANDS, n=1)
    return f"unknown argument {word}: " + (f"did you mean {near[0]}?" if near else "see --help")
