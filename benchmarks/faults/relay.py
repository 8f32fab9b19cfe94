"""Carries frames between hosts and a bridge, with loss and delay. Not every kernel has netem.

It makes the TAP devices wire-NAME and port-NAME for each argument. Each line of its standard input
sets the share that is lost and the delay in seconds, of the frames that hosts send.
"""

import collections
import contextlib
import fcntl
import os
import random
import select
import struct
import sys
import time

TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


def tap(name):
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", name.encode(), TAP_WITHOUT_HEADER))
    return device


def main(names):
    outward = {tap(f"wire-{name}"): tap(f"port-{name}") for name in names}
    inward = {port: wire for wire, port in outward.items()}
    loss, delay, held, rng = 0.0, 0.0, collections.deque(), random.Random(0)
    print("ready", flush=True)
    while True:
        patience = max(0, held[0][0] - time.monotonic()) if held else None
        due = []
        for source in select.select([0, *outward, *inward], [], [], patience)[0]:
            if not (data := os.read(source, 1 << 16)):
                return
            if source == 0:
                loss, delay = map(float, data.splitlines()[-1].split())
            elif source in inward:
                due.append((inward[source], data))
            elif rng.random() >= loss:
                held.append((time.monotonic() + delay, outward[source], data))
        while held and held[0][0] <= time.monotonic():
            due.append(held.popleft()[1:])
        for device, data in due:
            with contextlib.suppress(OSError):  # it is not up yet
                os.write(device, data)


if __name__ == "__main__":
    main(sys.argv[1:])
