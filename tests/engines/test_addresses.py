"""The check alone: nothing here connects to anything."""

from ipaddress import ip_address

import pytest

from ferrum.client import PreconditionError
from ferrum.engines.addresses import is_permitted, networks

PRIVATE = (
    *("127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "0.0.0.0"),
    *("224.0.0.1", "192.0.0.192", "::1", "::", "fd00::1", "fe80::1", "fec0::1", "ff02::1"),
    *("::ffff:10.1.2.3", "::10.1.2.3", "64:ff9b::10.1.2.3", "2002:a01:203::1"),
)


def test_only_public_addresses_are_permitted():
    public = ("93.184.216.34", "2606:2800::1", "::ffff:93.184.216.34", "64:ff9b::93.184.216.34")

    assert [one for one in (*PRIVATE, *public) if is_permitted(ip_address(one), [])] == [*public]


def test_the_operator_can_allow_a_network():
    allowed = networks("10.1.0.0/16, ::1")

    assert [one for one in PRIVATE if is_permitted(ip_address(one), allowed)] == [
        *("10.1.2.3", "::1", "::ffff:10.1.2.3", "64:ff9b::10.1.2.3", "2002:a01:203::1")
    ]
    with pytest.raises(PreconditionError, match="FERRUM_FETCH_ALLOW"):
        networks("intranet")
