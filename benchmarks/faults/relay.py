"""Carries frames between hosts and a bridge, with loss and delay. Not every kernel has netem.

It makes the TAP devices wire-NAME and port-NAME for each argument. Each line of its standard input
sets the share that is lost and the delay in seconds, of the frames that hosts send. If the line
ends in a NAME, it applies only to the frames that this host sends or gets.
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
    wires, ports = ({name: tap(f"{end}-{name}") for name in names} for end in ("wire", "port"))
    onward = {wires[name]: ports[name] for name in names}
    onward |= {port: wire for wire, port in onward.items()}
    loss, delay, impaired, held, rng = 0.0, 0.0, (), collections.deque(), random.Random(0)
    print("ready", flush=True)
    while True:
        patience = max(0, held[0][0] - time.monotonic()) if held else None
        due = []
        for source in select.select([0, *onward], [], [], patience)[0]:
            if not (data := os.read(source, 1 << 16)):
                return
            if source == 0:
                *numbers, host = data.decode().splitlines()[-1].split(" ")
                loss, delay = map(float, numbers)
                impaired = (wires[host], ports[host]) if host else wires.values()
            elif source not in impaired:
                due.append((onward[source], data))
            elif rng.random() >= loss:
                held.append((time.monotonic() + delay, onward[source], data))
        while held and held[0][0] <= time.monotonic():
            due.append(held.popleft()[1:])
        for device, data in due:
            with contextlib.suppress(OSError):  # it is not up yet
                os.write(device, data)


if __name__ == "__main__":
    main(sys.argv[1:])
