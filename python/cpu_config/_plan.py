"""The plan, as `launch plan` makes it."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Any, Union

Value = Union[str, int, bool, os.PathLike[str], Iterable[int]]


class Error(RuntimeError):
    """A request cannot be met. The message names the cause and the fix."""


@dataclass(frozen=True)
class Rank:
    """What one rank gets. GPUs go by the indexes of `launch info`."""

    local_rank: int
    role: str | None
    cpus: frozenset[int]
    helper_cpus: frozenset[int]
    threads: int
    memory_policy: str
    memory_nodes: frozenset[int]
    gpus: tuple[int, ...]
    nics: tuple[str, ...]
    env: Mapping[str, str]
    unset: tuple[str, ...]
    mps: bool = False


@dataclass(frozen=True)
class Plan:
    """A node's ranks, of which there are none if placement is off, and the compromises."""

    ranks: tuple[Rank, ...]
    notes: tuple[str, ...]
    local_rank: int | None


def plan(local_size: int | None = None, *, config: str | None = None, **options: Value) -> Plan:
    """Plans for `local_size` ranks, or for the launcher's, and changes nothing.

    `config` is an option string such as "pytorch". Other keywords are flags of `launch plan`: `cores=4`,
    `topology="frontier"`. Raises `Error`.
    """
    return ask({"ranks": local_size, "cpu_config": config, **options}, os.environ)


def ask(flags: Mapping[str, Value | None], environ: Mapping[str, str]) -> Plan:
    words = [f"--{name.replace('_', '-')}={_text(value)}" for name, value in flags.items() if value is not None]
    command = [_launch(), "plan", *words, "--format=json"]
    done = subprocess.run(command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Error(done.stderr.strip().removeprefix("cpu-config: "))
    answer = json.loads(done.stdout)
    return Plan(tuple(map(_rank, answer["ranks"])), tuple(answer["notes"]), answer["local_rank"])


def _launch() -> str:
    """The program of this very wheel, which need not be on PATH."""
    return next(str(file.locate()) for file in metadata.files("cpu-config") or () if file.name == "launch")


def _text(value: Value) -> str:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if isinstance(value, (str, int)) else ",".join(map(str, value))


def _numbers(text: str) -> frozenset[int]:
    numbers: set[int] = set()
    for part in filter(None, text.split(",")):
        first, _, last = part.partition("-")
        numbers.update(range(int(first), int(last or first) + 1))
    return frozenset(numbers)


def _rank(fields: Mapping[str, Any]) -> Rank:
    return Rank(
        local_rank=fields["local_rank"],
        role=fields["role"],
        cpus=_numbers(fields["cpus"]),
        helper_cpus=_numbers(fields["helper_cpus"]),
        threads=fields["threads"],
        memory_policy=fields["memory"]["policy"],
        memory_nodes=_numbers(fields["memory"]["nodes"]),
        gpus=tuple(gpu["index"] for gpu in fields["gpus"]),
        nics=tuple(fields["nics"]),
        env=fields["env"],
        unset=tuple(fields["unset"]),
        mps=fields["mps"],
    )
