"""The types of options. A value that one refuses is a mistake in the command, with status 2."""

from __future__ import annotations

import math
import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from typing import TypeVar

Number = TypeVar("Number", int, float)


class UsageError(ValueError):
    """Options that do not go together."""


def number(
    kind: Callable[[str], Number], least: float = -math.inf, most: float = math.inf
) -> Callable[[str], Number]:
    def parse(text: str) -> Number:
        if not -math.inf < (value := kind(text)) < math.inf:
            raise ArgumentTypeError(f"{text} is not finite")
        if value < least:
            raise ArgumentTypeError(f"{text} is less than {least}")
        if value > most:
            raise ArgumentTypeError(f"{text} is more than {most}")
        return value

    parse.__name__ = kind.__name__  # which argparse quotes
    return parse


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        type=_device_name,
        help="cpu, cuda or cuda:N (default: LATRED_DEVICE, else a GPU, else the CPU)",
    )


def _device_name(text: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", text):
        raise ArgumentTypeError(f"{text!r} is not cpu, cuda or cuda:N")
    return text
