"""The microVM back end: the job has a kernel of its own, under qemu.

qemu runs in bubblewrap, and shares by 9p the root that a job there would have. So it is this
machine's kernel that keeps files read-only or hidden, even from a guest that has been taken over.
"""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ferrum.services.runner.limits import MIB, Limits
from ferrum.services.runner.sandboxes.base import (
    LAUNCHER_TASKS,
    NETWORK_GAP,
    Cell,
    Confinement,
    UnusableError,
    ask,
    launcher_command,
    relayed,
)
from ferrum.services.runner.sandboxes.bubblewrap import Bubblewrap, Step
from ferrum.services.runner.sandboxes.initramfs import Kernel, archive
from ferrum.services.runner.sandboxes.mounts import LIBRARY, PRIVATE, mounted_cell
from ferrum.services.runner.view import View, system_folders

QEMU = "qemu-system-x86_64"
_GUEST = "/guest"
_SYSTEM_BYTES = 192 * MIB
"""What the guest's kernel and launcher need, on top of the job's memory."""
# Only the script's own errors reach the console, and so the caller.
_BOOT = "console=ttyS0 loglevel=0 edd=off panic=-1 reboot=t pci=off cryptomgr.notests"
_INIT = """#!/busybox sh
set -e
/busybox mkdir -p /bin /dev /job
/busybox --install -s /bin
for module in {modules}; do insmod "/$module.ko"; done
mount -t devtmpfs dev /dev
mount -t 9p -o trans=virtio,version=9p2000.L,cache=loose,access=client,msize=512000 job /job
mount -t proc proc /job/proc
mount -t sysfs sys /job/sys
mount -o bind /dev /job/dev
mkdir /dev/shm /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin; ln -s fd/1 /dev/stdout; ln -s fd/2 /dev/stderr
mount -t devpts pts /job/dev/pts
mount -t tmpfs shm /job/dev/shm
mount -t tmpfs tmp /job{temporary}
ip link set lo up
{network}
until [ -e /dev/vport*p1 ]; do usleep 10000; done
port=$(echo /dev/vport*p1)
LC_ALL=C.UTF-8 exec chroot /job {guest} <>"$port" >&0
"""
# The addresses are those of qemu's user-mode network.
_NETWORK = (
    "ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0; ip route add default via 10.0.2.2"
)
_RESOLVER = "nameserver 10.0.2.3\n"


@dataclass(frozen=True)
class MicroVm:
    jail: Bubblewrap
    qemu: str
    busybox: Path
    kernel: Kernel
    accelerated: bool
    name = "microvm"

    def gaps(self, view: View) -> list[str]:
        return [NETWORK_GAP] if view.network else []

    @classmethod
    def probe(cls, jail: Bubblewrap, qemu: str | None, busybox: str | None, kernel: str) -> Self:
        """Raises UnusableError, which names the missing part."""
        if os.uname().machine != "x86_64":
            raise UnusableError("the microVM needs an x86-64 machine")
        if qemu is None:
            raise UnusableError("qemu isn't installed (Debian's package is named qemu-system-x86)")
        if busybox is None or not _is_static(Path(busybox)):
            raise UnusableError("the microVM needs a static busybox (Debian's busybox-static)")
        found = cls(jail, os.path.realpath(qemu), Path(busybox), Kernel.find(kernel), has_kvm())
        try:
            ask([*jail.command(_system(), False), found.qemu, "-machine", "microvm,help"])
        except UnusableError as error:
            raise UnusableError(
                f"{qemu} can't make a microVM ({error}). It must be 5.2 or later, and lie in a "
                "system folder such as /usr or /opt"
            ) from error
        return found

    @contextmanager
    def cell(self, view: View, limits: Limits, scratch: Path) -> Iterator[Cell]:
        # Root in the guest would own its kernel, and no ceiling on processes would hold.
        user, group = os.geteuid() or 1000, os.getegid() or 1000
        temporary = PRIVATE / "tmp"
        self._pack(scratch / "initramfs", view.network, f"{user}:{group}", temporary)
        with self.jail.root(view, limits, scratch) as (layer, steps):
            steps += [(place, ["--dir"]) for place in ("/proc", "/dev", "/sys", str(temporary))]
            if view.network:
                (scratch / "resolver").write_text(_RESOLVER)
                resolver = os.path.realpath("/etc/resolv.conf")
                steps.append((resolver, ["--ro-bind", str(scratch / "resolver")]))
            steps = [(_GUEST + place, filling) for place, filling in steps]
            steps += [*_system(), *self._parts(scratch, view.network)]
            # The guest's cache writes back through a second handle, even to a read-only file.
            options = ("--uid", str(user), "--gid", str(group), "--cap-add", "CAP_DAC_OVERRIDE")
            command = self.jail.command(steps, view.network, *options)
            command += self._machine(limits, view.network)
            tasks = limits.processes + LAUNCHER_TASKS
            confinement = Confinement(loopback=True, network=view.network, tasks=tasks)
            cell = mounted_cell(view, layer, relayed(scratch, command), confinement)
            yield replace(cell, temporary=temporary, watched=False)

    def _pack(self, file: Path, network: bool, ids: str, temporary: Path) -> None:
        modules = self.kernel.modules
        script = _INIT.format(
            modules=" ".join(modules),
            temporary=temporary,
            network=_NETWORK if network else "",
            guest=shlex.join([*launcher_command("relay.virtual_machine", LIBRARY), ids]),
        )
        files = {"init": os.fsencode(script), "busybox": self.busybox.read_bytes()}
        file.write_bytes(archive(files | {f"{name}.ko": modules[name] for name in modules}))

    def _parts(self, scratch: Path, network: bool) -> Iterator[Step]:
        yield "/kernel", ["--ro-bind", str(self.kernel.image)]
        yield "/initramfs", ["--ro-bind", str(scratch / "initramfs")]
        if network:
            yield "/etc/resolv.conf", ["--ro-bind-try", "/etc/resolv.conf"]
        if self.accelerated:
            yield "/dev/kvm", ["--dev-bind", "/dev/kvm"]

    def _machine(self, limits: Limits, network: bool) -> list[str]:
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        memory = min(limits.memory, installed // 2) + _SYSTEM_BYTES
        cores = min(len(os.sched_getaffinity(0)), 8) if self.accelerated else 1
        options = f"""
            -machine microvm,pit=on,pic=on,rtc=on -accel {"kvm" if self.accelerated else "tcg"}
            -cpu max -smp {cores} -m {memory // MIB} -nodefaults -no-user-config -no-reboot
            -display none -sandbox on,spawn=deny -kernel /kernel -initrd /initramfs
            -chardev file,id=console,path=/dev/stderr,append=on -serial chardev:console
            -chardev stdio,id=relay,signal=off
            -device virtio-serial-device -device virtserialport,chardev=relay,nr=1
            -fsdev local,id=job,path={_GUEST},security_model=none,multidevs=remap
            -device virtio-9p-device,fsdev=job,mount_tag=job
            {"-netdev user,id=net -device virtio-net-device,netdev=net" if network else ""}
        """
        boot = _BOOT if self.accelerated else f"{_BOOT} tsc=reliable tsc_early_khz={_clock_khz()}"
        return [self.qemu, *options.split(), "-append", boot]


def has_kvm() -> bool:
    """Whether the user may open /dev/kvm, and the processor can run guests."""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False
    return re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text()) is not None


def _clock_khz() -> int:
    """The rate of the time stamp counter, which an emulated guest shares.

    Left to measure it on a busy machine, the guest's kernel can fail to, and then hangs.
    """
    found = re.search(r"bogomips\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text())
    return round(float(found[1]) * 500) if found else 0


def _system() -> list[Step]:
    return [(str(path), ["--ro-bind", str(path)]) for path in system_folders()]


def _is_static(program: Path) -> bool:
    """A program that needs a loader names it near its start."""
    with open(program, "rb") as file:
        head = file.read(4096)
    return head.startswith(b"\x7fELF") and b"/ld-" not in head
