"""About a millisecond of pure Python, in equal parts so that the true ratio is known."""

import ipaddress

PARTS = 200


def parse_networks(parts):
    return [ipaddress.ip_network("192.168.40.0/22").num_addresses for _ in range(parts)]
