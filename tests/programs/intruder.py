"""Finds the meeting of this test's own ranks, claims to be rank 1, and listens under the meeting's name for a while."""

import socket
import time
from contextlib import suppress
from pathlib import Path

while not (
    names := [
        line.split(" @")[1] for line in Path("/proc/net/unix").read_text().splitlines() if "@cpu-config-roles" in line
    ]
):
    time.sleep(0.2)
with socket.socket(socket.AF_UNIX) as decoy, socket.socket(socket.AF_UNIX) as guest:
    decoy.bind("\0" + names[0].rsplit("/", 1)[0] + "/0")
    decoy.listen()
    guest.connect("\0" + names[0])
    with suppress(OSError):
        guest.sendall(b'[1, ["intruder", "7c"]]\n')
    print("ready", flush=True)
    time.sleep(5)
