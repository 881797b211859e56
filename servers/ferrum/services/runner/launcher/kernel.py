"""The Linux calls that confine a process: Landlock, seccomp, namespaces and capabilities."""

import _ctypes
import errno
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os

    from ferrum.services.runner.launcher.description import Description
else:
    import posix as os


class _Long(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "l"


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO


_libc = _ctypes.dlopen(None)  # type: ignore[arg-type]

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_SECCOMP = 1, 4, 22
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_SIGKILL = 9
_CAPABILITY_VERSION_3 = 0x20080522

# Calls numbered from 424 are the same on every architecture.
_IO_URING_SETUP, _MOUNT_SETATTR = 425, 442
_LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 444, 445, 446
# By machine: its audit number, and the numbers of socket() and keyctl().
_ARCHITECTURES = {"x86_64": (0xC000003E, 41, 250), "aarch64": (0xC00000B7, 198, 219)}

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_TRUNCATE, _IOCTL_DEV = 1 << 14, 1 << 15
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
_RIGHTS_SINCE_ABI = {1: (1 << 13) - 1, 2: 1 << 13, 3: _TRUNCATE, 5: _IOCTL_DEV, 9: 1 << 16}
_SCOPE_SIGNALS_AND_ABSTRACT_SOCKETS = 3

_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_NEW_MOUNTS, _NEW_IPC, _NEW_USER, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_MS_BIND_ALL, _AT_FDCWD, _AT_RECURSIVE, _MOUNT_READ_ONLY = 0x5000, -100, 0x8000, 1
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def landlock_abi() -> int:
    """The version of Landlock that the kernel offers, or 0."""
    try:
        return _call("syscall", _LANDLOCK_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def probe() -> None:
    """Print Landlock's ABI version, and whether a job can have namespaces of its own."""
    try:
        enter_namespaces([])
        namespaces = 1
    except OSError:
        namespaces = 0
    print(landlock_abi() if _can_filter_calls() else 0, namespaces)


def _can_filter_calls() -> bool:
    return os.uname().machine in _ARCHITECTURES


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent ends, and one they can't inspect."""
    _call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)
    try:
        _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    except OSError as error:
        # Older gVisor lacks it. There, every process ends with the sandbox.
        if error.errno != errno.EINVAL:
            raise


def enter_namespaces(writable: list[str], network: bool = False) -> None:
    """Get a private loopback and /dev/shm, and make all else but `writable` read-only.

    Landlock alone can't stop chmod or utime on the user's files; a read-only mount does.
    """
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _NEW_USER | _NEW_MOUNTS | _NEW_IPC | (0 if network else _NEW_NETWORK))
    _write("/proc/self/setgroups", "deny")
    _write("/proc/self/uid_map", f"{user} {user} 1")
    _write("/proc/self/gid_map", f"{group} {group} 1")
    if not network:
        socket = _call("socket", _AF_INET, 2, 0)
        _call("ioctl", socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        os.close(socket)
    _set_mount(b"/", _AT_RECURSIVE, add=_MOUNT_READ_ONLY)
    for folder in (path.encode(errors="surrogateescape") for path in writable):
        if not folder.startswith(b"/dev/") and _exists(folder):
            _call("mount", folder, folder, None, _MS_BIND_ALL, None)
            _set_mount(folder, 0, remove=_MOUNT_READ_ONLY)
    _call("mount", b"tmpfs", b"/dev/shm", b"tmpfs", 0, b"size=1g")


def confine(job: "Description") -> None:
    """Give up, for this process and all that it starts, what the job may not have."""
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
    _call("prctl", _PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
    if job["landlock"]:
        _restrict_paths(job["readable"], job["writable"])
    if _can_filter_calls():
        internet = [_AF_INET, _AF_INET6, _AF_NETLINK] if job["loopback"] or job["network"] else []
        _filter_calls([_AF_UNIX, *internet])


def _restrict_paths(readable: list[str], writable: list[str]) -> None:
    abi = landlock_abi()
    handled = sum(rights for since, rights in _RIGHTS_SINCE_ABI.items() if abi >= since)
    scoped = _SCOPE_SIGNALS_AND_ABSTRACT_SOCKETS if abi >= 6 else 0
    attributes = struct.pack("QQQ", handled, 0, scoped)
    ruleset = _call("syscall", _LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)
    for paths, rights in ((readable, _EXECUTE | _READ_FILE | _READ_DIR), (writable, handled)):
        for path in filter(_exists, paths):
            target = os.open(path, os.O_PATH)
            rule = struct.pack(
                "=Qi", rights if _exists(path + "/") else rights & _FILE_RIGHTS, target
            )
            _call("syscall", _LANDLOCK_ADD_RULE, ruleset, 1, rule, 0)
            os.close(target)
    _call("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)


def _filter_calls(families: list[int]) -> None:
    """Refuse sockets of other families, io_uring (which makes sockets too) and the keyring."""
    architecture, socket, keyctl = _ARCHITECTURES[os.uname().machine]
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    allow, refuse = (answer, 0, 0, 0x7FFF0000), (answer, 0, 0, 0x50000 | errno.EPERM)
    # An instruction is (operation, steps to skip if true, steps to skip if false, operand).
    program = [(load, 0, 0, 4), (if_equal, 1, 0, architecture), refuse]
    program += [(load, 0, 0, 0), (if_at_least, 0, 1, 0x40000000), refuse]  # x32's call numbers
    for number in (_IO_URING_SETUP, keyctl):
        program += [(if_equal, 0, 1, number), refuse]
    program += [(if_equal, 1, 0, socket), allow, (load, 0, 0, 16)]
    for family in families:
        program += [(if_equal, 0, 1, family), allow]
    program.append(refuse)
    code = bytearray().join(struct.pack("HBBI", *step) for step in program)
    address = _ctypes.addressof(_Long.from_buffer(code))
    _call("prctl", _PR_SET_SECCOMP, 2, struct.pack("HP", len(program), address), 0, 0)


def _exists(path: "str | bytes") -> bool:
    return os.access(path, os.F_OK)


def _set_mount(path: bytes, flags: int, add: int = 0, remove: int = 0) -> None:
    attributes = struct.pack("QQQQ", add, remove, 0, 0)
    _call("syscall", _MOUNT_SETATTR, _AT_FDCWD, path, flags, attributes, len(attributes))


def _write(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())


def _call(function: str, *arguments: "int | bytes | None") -> int:
    words = [_Long(value) if isinstance(value, int) else value for value in arguments]
    result: int = _Function(_ctypes.dlsym(_libc, function))(*words)
    if result < 0:
        number = _ctypes.get_errno()
        raise OSError(number, f"{function}({arguments[0]!r}, ...): {os.strerror(number)}")
    return result
