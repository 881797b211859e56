"""The macOS back end: a Seatbelt profile that denies all but what the view allows, on a copy."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from ferrum.services.runner.limits import Limits
from ferrum.services.runner.sandboxes.access import Access, Places
from ferrum.services.runner.sandboxes.base import (
    NETWORK_GAP,
    STRAY_GAP,
    Cell,
    Confinement,
    UnusableError,
    ask,
    launcher_command,
)
from ferrum.services.runner.sandboxes.unmounted import own_folders, unmounted_cell
from ferrum.services.runner.view import View

# Not all of /System: the users' files are under /System/Volumes/Data.
_SYSTEM = (
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes"),
    *("/Library/Apple", "/Library/Developer", "/Library/Frameworks", "/Library/Java"),
    *("/Applications/Xcode.app", "/Library/Preferences/com.apple.dt.Xcode.plist"),
    *("/var/db/dyld", "/var/db/timezone", "/var/select", "/etc/ssl/cert.pem"),
)
# The loader reads the root folder, and every path is looked up through its parents. Sysctls are
# listed, and process-info is denied by name, because each can tell another process's variables.
_BASE = """(version 1)
(deny default)
(allow process-fork process-exec file-map-executable file-read-metadata)
(allow signal (target same-sandbox))
(deny process-info*)
(allow process-info* (target same-sandbox))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/dtracehelper") (subpath "/dev/fd"))
(allow ipc-posix-sem ipc-posix-shm)
(allow system-socket (socket-domain AF_UNIX))
(allow sysctl-read
  (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name-prefix "kern.max") (sysctl-name-prefix "kern.sysv.") (sysctl-name "kern.argmax")
  (sysctl-name "kern.hostname") (sysctl-name "kern.version") (sysctl-name "kern.ngroups")
  (sysctl-name "kern.boottime") (sysctl-name "kern.usrstack64") (sysctl-name "vm.loadavg")
  (sysctl-name "kern.secure_kernel") (sysctl-name "sysctl.proc_translated"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.system.notification_center") (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.system.logger") (global-name "com.apple.logd"))"""
# Addresses only: `network*` would open every Unix socket too, such as Docker's and Ferrum's.
_NETWORK = """(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow sysctl-read (sysctl-name-prefix "net.routetable."))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.networkd") (global-name "com.apple.trustd.agent"))"""
# A rule for one operation beats a rule for its family, whatever their order. So these all name
# the same operations, and among them the last that matches decides.
_READ, _WRITE = "file-read-data file-read-xattr", "file-write* file-write-unlink file-link"


class Seatbelt:
    name = "seatbelt"

    def gaps(self, view: View) -> list[str]:
        gaps = [
            "seeing whether a file exists, and its size and times",
            "using the user's named semaphores and shared memory",
            STRAY_GAP,
        ]
        return [*gaps, NETWORK_GAP] if view.network else gaps

    @classmethod
    def probe(cls) -> Self:
        if sys.platform != "darwin":
            raise UnusableError("Seatbelt is part of macOS")
        try:
            ask(launcher_command("darwin.probe"))
        except UnusableError as error:
            raise UnusableError(
                f"Seatbelt can't make a sandbox ({error}). Its sandboxes don't nest, so start "
                "Ferrum outside any other"
            ) from error
        return cls()

    @contextmanager
    def cell(self, view: View, limits: Limits, scratch: Path) -> Iterator[Cell]:
        places = Places.of(view, also=_SYSTEM)
        with unmounted_cell(view, scratch) as cell:
            places.rules[str(scratch / "tools")] = Access.READ
            yield replace(cell, confinement=confinement(places, own_folders(cell), view.network))


def confinement(places: Places, own: Sequence[str], network: bool) -> Confinement:
    """The profile. Paths travel beside it as parameters, so none is ever read as its syntax."""
    names: dict[str, str] = {}

    def parameter(path: str) -> str:
        name = names.setdefault(path, f"P{len(names)}")
        return f'(param "{name}")'

    rules = [_BASE, _NETWORK] if network else [_BASE]
    for path, access in (places.rules | dict.fromkeys(own, Access.WRITE)).items():
        for operations, needed in (_READ, Access.READ), (_WRITE, Access.WRITE):
            verdict = "allow" if access >= needed else "deny"
            rules.append(f"({verdict} {operations} (subpath {parameter(path)}))")
    for path in (*places.pinned(), *own):
        rules.append(f"(deny file-write-unlink (literal {parameter(path)}))")
    for path in own:
        sockets = f"unix-socket (subpath {parameter(path)})"
        rules.append(f"(allow network-bind network-inbound (local {sockets}))")
        rules.append(f"(allow network-outbound (remote {sockets}))")
    return Confinement(
        loopback=False,
        network=network,
        profile="\n".join(rules),
        parameters={name: path for path, name in names.items()},
    )
