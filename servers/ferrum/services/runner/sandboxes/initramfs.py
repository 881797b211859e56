"""What a microVM boots: a kernel, and an archive of busybox, the kernel's modules and a script."""

import gzip
import lzma
import os
import re
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ferrum.services.runner.sandboxes.base import UnusableError

_NEEDED = ("virtio_mmio", "virtio_console", "virtio_net", "9pnet_virtio", "9p")
_PACKINGS: dict[str, Callable[[bytes], bytes]] = {
    "": bytes,
    ".xz": lzma.decompress,
    ".gz": gzip.decompress,
}
_REMEDY = (
    "Install Debian's linux-image-amd64, or unpack it with `dpkg -x` and name its boot/vmlinuz-* "
    "as the policy's `kernel`"
)


@dataclass(frozen=True)
class Kernel:
    image: Path
    modules: dict[str, bytes]
    """In an order in which they can be loaded."""

    @classmethod
    def find(cls, named: str) -> Self:
        """The named kernel, or the newest in /boot that will do. Raises UnusableError."""
        installed = sorted(Path("/boot").glob("vmlinuz-*"), key=_numbers, reverse=True)
        reasons = []
        for image in [Path(os.path.realpath(named))] if named else installed:
            try:
                return cls(image, _modules(_module_folder(image)))
            except (OSError, lzma.LZMAError, UnusableError) as error:
                reasons.append(f"{image}: {error}")
        reason = "; ".join(reasons) or "there is none in /boot"
        raise UnusableError(f"the microVM has no kernel ({reason}). {_REMEDY}")


def archive(files: Mapping[str, bytes]) -> bytes:
    """A cpio archive, in the form that Linux calls newc, of executable files at its top."""
    packed = bytearray()
    for number, (name, content) in enumerate({**files, "TRAILER!!!": b""}.items(), 1):
        fields = [number, stat.S_IFREG | 0o755, 0, 0, 1, 0, len(content), 0, 0, 0, 0]
        header = "070701" + "".join(f"{field:08x}" for field in [*fields, len(name) + 1, 0])
        for part in f"{header}{name}\0".encode(), content:
            packed += part + bytes(-len(part) % 4)
    return bytes(packed)


def _numbers(image: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", image.name)]


def _module_folder(image: Path) -> Path:
    with open(image, "rb") as file:
        head = file.read(64 * 1024)
    # The x86 boot protocol's header says where the kernel's version is.
    if head[0x202:0x206] != b"HdrS":
        raise UnusableError("it isn't a Linux kernel for x86")
    start = int.from_bytes(head[0x20E:0x210], "little") + 0x200
    version = head[start : start + 100].partition(b" ")[0].decode(errors="replace")
    for folder in ("lib/modules", "usr/lib/modules", "."):
        if (found := image.parent.parent / folder / version).is_dir():
            return found
    raise UnusableError(f"its modules aren't in {image.parent.parent / 'lib/modules' / version}")


def _modules(folder: Path) -> dict[str, bytes]:
    def listed(name: str) -> dict[str, Path]:
        paths = [folder / line for line in (folder / name).read_text().split()]
        return {path.stem.replace("-", "_"): path for path in paths}

    built_in, loadable = listed("modules.builtin"), listed("modules.order")
    modules: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in built_in or name in modules:
            return
        if name not in loadable:
            raise UnusableError(f"it lacks the module {name}, as cloud kernels do")
        content = _unpacked(loadable[name])
        depends = re.search(rb"\0depends=([\w,-]+)\0", content)
        for other in depends[1].decode().split(",") if depends else []:
            add(other.replace("-", "_"))
        modules[name] = content

    for name in _NEEDED:
        add(name)
    return modules


def _unpacked(module: Path) -> bytes:
    for ending, unpack in _PACKINGS.items():
        if (file := Path(f"{module}{ending}")).exists():
            return unpack(file.read_bytes())
    raise UnusableError(f"{module} is missing, or packed with neither xz nor gzip")
