"""Which offers a network caller is shown."""

from functools import partial

from ferrum.client import CallContext
from ferrum.host.catalogue import Catalogue
from ferrum.host.registry import SERVERS
from ferrum.host.scopes import allows


def offered_to(context: CallContext, servers: tuple[str, ...] = ()) -> Catalogue:
    """As on stdio: all of the servers that are named, by the caller or its token, else the everyday
    tools. Whatever else the caller may use answers to its name."""
    named = servers or [name for name in SERVERS if name in (context.servers or ())]
    listed = Catalogue.of(named) if named else Catalogue.everyday()
    catalogue = listed if servers else listed.besides(Catalogue.of(SERVERS))
    return catalogue.listing(partial(allows, context))
