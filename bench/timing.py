"""Running rivals in turn, and timing them."""

import os
import shutil
import subprocess
import sys
import time
from itertools import takewhile
from pathlib import Path
from statistics import median


def output(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def wall_time(*commands: list[str]) -> float:
    """Seconds until all of the commands, started together, have ended. Each may start with NAME=value words."""
    settings = [list(takewhile(lambda word: "=" in word, words)) for words in commands]
    programs = [words[len(own) :] for words, own in zip(commands, settings, strict=True)]
    paths = [shutil.which(words[0]) for words in programs]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    inherited = dict(os.environ)
    environments = [inherited | dict(word.split("=", 1) for word in own) for own in settings]
    start = time.perf_counter()
    pids = [
        os.posix_spawn(path, words, environment, file_actions=quiet)
        for path, words, environment in zip(paths, programs, environments, strict=True)
    ]
    statuses = [os.waitpid(pid, 0)[1] for pid in pids]
    if any(statuses):
        sys.exit(f"{commands} failed")
    return time.perf_counter() - start


def medians(rounds: int, *rivals: list[list[str]]) -> list[float]:
    """The rivals take turns, so that the machine's moods affect all alike."""
    times = [[wall_time(*commands) for commands in rivals] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]


def compare(what: str, ours: float, peer: str, theirs: float) -> None:
    print(f"{what}: {ours * 1000:.2f} ms, {ours / theirs:.3f} of {peer} ({theirs * 1000:.2f} ms)")
