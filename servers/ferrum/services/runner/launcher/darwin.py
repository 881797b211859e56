"""What macOS has in place of the calls in `kernel`."""

import ctypes
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ferrum.services.runner.launcher.description import Description


def confine(job: "Description") -> None:
    enter_seatbelt(job["profile"], job["parameters"])


def enter_seatbelt(profile: str, parameters: dict[str, str]) -> None:
    """Do what sandbox-exec does, but here, so that a program which can't start still says why."""
    words = [os.fsencode(word) for pair in parameters.items() for word in pair]
    listed, reason = (ctypes.c_char_p * (len(words) + 1))(*words, None), ctypes.c_char_p()
    enter = ctypes.CDLL(None).sandbox_init_with_parameters
    if enter(profile.encode(), ctypes.c_uint64(0), listed, ctypes.byref(reason)) != 0:
        raise OSError(f"Seatbelt refused the profile: {os.fsdecode(reason.value or b'')}")


def probe() -> None:
    """Fail unless a profile can be entered, and then stops what it denies."""
    rules = '(version 1) (allow default) (deny file-read* (literal (param "P")))'
    enter_seatbelt(rules, {"P": os.path.realpath(__file__)})
    try:
        os.close(os.open(__file__, os.O_RDONLY))
    except PermissionError:
        return
    raise SystemExit("a file that the profile denies could be read")
