"""Loopback ports for the servers that tests start."""

import socket
from contextlib import suppress
from random import SystemRandom

# Below the ephemeral range, in which an outgoing connection could take a port before its server binds it.
PORT_RANGE = range(12_000, 32_000)


def find_free_ports(count):
    ports = set()
    while len(ports) < count:
        with suppress(OSError), socket.create_server(("127.0.0.1", SystemRandom().choice(PORT_RANGE))) as listener:
            ports.add(listener.getsockname()[1])
    return list(ports)
