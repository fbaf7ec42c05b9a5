"""Inspection of the processes that a test has started."""

from contextlib import suppress
from ipaddress import ip_address

import psutil


def find_external_addresses(processes):
    """Return the non-loopback addresses that `processes` use, and their number of TCP sockets."""
    addresses, socket_count = set(), 0
    for process in processes:
        with suppress(psutil.Error):
            for connection in process.net_connections("tcp"):
                socket_count += 1
                address = ip_address((connection.raddr or connection.laddr).ip)
                if not (getattr(address, "ipv4_mapped", None) or address).is_loopback:
                    addresses.add(f"{process.name()} {address}")
    return addresses, socket_count


def get_command_lines(processes):
    lines = []
    for process in processes:
        with suppress(psutil.Error):
            lines.append(" ".join(process.cmdline()))
    return lines
