"""The drivers that are set up."""

from collections.abc import Callable
from importlib.util import find_spec

from ferrum.client import CallContext, Ferrum, InvalidArgumentError, PreconditionError
from ferrum.core.settings import Settings
from ferrum.services.machines.drivers.base import Driver
from ferrum.services.machines.drivers.local import LocalDriver


class Drivers(dict[str, Driver]):
    def __init__(
        self, settings: Settings, node: str, clients: Callable[[CallContext], Ferrum]
    ) -> None:
        super().__init__(local=LocalDriver(settings.folder("machines"), clients))
        if settings.openstack_cloud and find_spec("openstack"):
            from ferrum.services.machines.drivers.cloud import OpenStackDriver

            self["openstack"] = OpenStackDriver(settings, node)

    def __missing__(self, name: str) -> Driver:
        if name == "openstack":
            raise PreconditionError(
                "for OpenStack, install Ferrum with its `openstack` extra, set openstack_cloud in "
                "ferrum.toml to a cloud of clouds.yaml, and run `ferrum daemon stop`"
            )
        raise InvalidArgumentError(
            f"there is no driver {name!r}; use local or openstack", field="driver"
        )
