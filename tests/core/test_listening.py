import socket

from ferrum.core.listening import Address


def test_a_connection_sends_small_writes_at_once():
    with (
        Address.parse("0").bind() as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
