"""About a millisecond of pure Python, in equal parts so that the true ratio is known."""

import ipaddress


def parts(percent_more):
    return 200 + 2 * percent_more


def parse_networks(count):
    return [ipaddress.ip_network("192.168.40.0/22").num_addresses for _ in range(count)]
