"""The parser of a command whose help opens with a description and examples."""

import argparse

from utils.parser import Parser


def command_parser(command: str, description: str) -> Parser:
    """The description is printed as it is written, in place of argparse's usage line."""
    return Parser(
        prog=f"main.py {command}",
        usage=argparse.SUPPRESS,
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
