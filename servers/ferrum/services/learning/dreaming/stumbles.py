"""Where an agent failed in an episode, and what it did about it. No model takes part."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ferrum.services.learning.lessons.screening import in_a_line
from ferrum.services.learning.lessons.wording import code
from ferrum.services.learning.traces import Call, Trace
from ferrum.services.learning.traces.commands import command_of, edited_by, stated_exit_code
from ferrum.services.learning.traces.fields import decoded

_VERDICT = "verify_change"
"""The call with which a run notes its verdict on each attempt."""
_REACH = 30
"""How many calls after a failure its mending is looked for."""
_MAX_STEPS = 3
_MAX_COMMAND = 120
_MAX_FAILURE = 240
_MAX_OF_A_VERDICT = 3
_ONLY_LOOKS = re.compile(
    r"(ls|cat|head|tail|less|find|[ef]?grep|rg|wc|pwd|echo|which|tree|diff|test|\[|stat|nl|file"
    r"|sed -n|git (status|diff|log|show|grep|blame|branch))(\s|$)"
)
_TELLING = (
    re.compile(r"\b\w+(Error|Exception)\b: "),
    re.compile(r"(?i)\b(error|fatal)\b[:\[]|not found|no such|no module|denied|cannot|can't"),
    re.compile(r"(?i)\b(fail(ed|ure)?|unknown|invalid|missing|refused|unrecognized)\b"),
)
_CORRECTS = re.compile(
    r"(?i)\s*(no[,.!]|(don't(?! worry)|do not|never(?! ?mind)|always"
    r"|stop|wrong|instead|that's (not|wrong))\b)"
)


@dataclass(frozen=True, kw_only=True)
class Stumble:
    trace: Trace
    action: str
    """The command or the test that failed. Empty where the user corrected the agent."""
    failure: str
    is_command: bool = False
    is_regression: bool = False
    """It broke a test that the task wasn't about."""
    tried: str = ""
    """The lines that the failed version added."""
    mended: bool = False
    mending: str = ""
    """The lines that the accepted version added."""
    commands: Sequence[str] = ()
    """Those that came between the failure and the success."""
    retry: str = ""
    """The command that worked, if it was another."""
    paths: Sequence[str] = ()

    @property
    def signature(self) -> str:
        """Equal for the same failure in another episode."""
        gist = self.failure.lower()
        if self.action:
            gist = re.sub(r"0x[0-9a-f]+|/tmp/\S+|\d+", "#", gist)
        action = self.action.partition("[")[0]
        if self.is_command:
            action = program(action)
        return digest(action) if self.is_regression else digest(action, gist)

    @property
    def remedy(self) -> str:
        if not self.mended:
            return ""
        steps = [f"running {code(command)}" for command in self.commands]
        if self.retry:
            steps.append(f"using {code(self.retry)} instead")
        if steps:
            return ", then ".join(steps)
        return f"changing {', '.join(map(code, self.paths[:3]))}" if self.paths else "trying again"

    @property
    def account(self) -> str:
        if not self.action:
            return f"The user said: “{self.failure}”"
        ending = f"It was mended by {self.remedy}." if self.mended else "It wasn't mended."
        return f"{code(self.action)} failed with “{self.failure}”. {ending}"


def stumbles_in(trace: Trace) -> list[Stumble]:
    """The first of each signature."""
    calls = spelled_out(trace.calls)
    found = [*_refusals(trace), *_failed_commands(trace, calls), *_corrections(trace)]
    first: dict[str, Stumble] = {}
    for stumble in found:
        first.setdefault(stumble.signature, stumble)
    return list(first.values())


def spelled_out(calls: Sequence[Call]) -> list[Call]:
    """An episode that wasn't imported has its commands and edits only in its arguments."""
    whole = []
    for call in calls:
        command = call.command or command_of(call.name, call.arguments)
        status = stated_exit_code(call.result) if call.exit_code is None else call.exit_code
        edited = call.edited or edited_by(call.name, call.arguments, command)
        failed = call.failed or bool(command and status)
        command = re.sub(r"^cd \S+ *&& *| 2>&1", "", command.strip())
        whole.append(replace(call, command=command, edited=edited, failed=failed))
    return whole


def is_a_step(call: Call) -> bool:
    """Whether it is a command that worked, did something, and is short enough to pass on."""
    short = 0 < len(call.command) <= _MAX_COMMAND and "\n" not in call.command
    worked = not (call.failed or call.unanswered)
    return short and worked and not (call.edited or _ONLY_LOOKS.match(call.command))


def edited_paths(trace: Trace, calls: Sequence[Call]) -> list[str]:
    paths = (path for call in calls if not call.failed for path in call.edited)
    folder = trace.folder.rstrip("/") + "/" if trace.folder else ""
    return list(dict.fromkeys(in_a_line(path.removeprefix(folder)) for path in paths))


def program(command: str) -> str:
    words = [word for word in command.split() if not re.match(r"\w+=|-", word)]
    return " ".join([*words[:1], *filter(str.isalpha, words[1:2])])


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def _refusals(trace: Trace) -> Iterator[Stumble]:
    verdicts = [call for call in trace.calls if call.name == _VERDICT and "patch" in call.arguments]
    accepted = next((call for call in verdicts if not call.failed), None)
    for call in verdicts:
        patch = str((accepted or call).arguments["patch"])
        faults = decoded(call.result).get("faults")
        for fault in faults[:_MAX_OF_A_VERDICT] if isinstance(faults, list) else ():
            if isinstance(fault, dict) and fault.get("where"):
                yield Stumble(
                    trace=trace,
                    action=in_a_line(str(fault["where"]), 200),
                    failure=in_a_line(str(fault.get("message")), _MAX_FAILURE),
                    is_regression=bool(fault.get("broken")),
                    tried=_added(str(call.arguments["patch"])),
                    mended=bool(accepted),
                    mending=_added(patch) if accepted else "",
                    paths=re.findall(r"^\+\+\+ b/(.+?)\t?$", patch, re.MULTILINE),
                )


def _added(patch: str) -> str:
    lines = (line[1:] for line in patch.split("\n") if re.match(r"\+(?!\+\+ )", line))
    return re.sub(r"\n\s*\n", "\n\n", "\n".join(lines)).strip("\n")


def _failed_commands(trace: Trace, calls: Sequence[Call]) -> Iterator[Stumble]:
    for at, call in enumerate(calls):
        if not (call.failed and call.command) or _ONLY_LOOKS.match(call.command):
            continue
        if not (failure := _telling_line(call.result)):
            continue
        action = in_a_line(call.command, _MAX_COMMAND)
        stumble = Stumble(trace=trace, action=action, failure=failure, is_command=True)
        later = calls[at + 1 : at + 1 + _REACH]
        end = next((n for n, one in enumerate(later) if _succeeds(call.command, one)), None)
        if end is None:
            yield stumble
            continue
        between, retry = later[:end], later[end].command
        yield replace(
            stumble,
            mended=True,
            commands=[*dict.fromkeys(c.command for c in between if is_a_step(c))][-_MAX_STEPS:],
            retry="" if retry == call.command else retry,
            paths=edited_paths(trace, between),
            mending="\n".join(filter(None, map(_new_text, between))),
        )


def _succeeds(failed: str, call: Call) -> bool:
    """Whether a call does what a failed command set out to do."""
    if call.command == failed:
        return not (call.failed or call.unanswered)
    these, those = set(failed.split()), set(call.command.split())
    # The status of `pytest | tail` is that of `tail`, and fewer tests may well pass.
    narrower = call.command.startswith(failed) and not call.command[len(failed) :].startswith(" -")
    hidden = "|" in call.command and "|" not in failed
    alike = these <= those or len(these & those) / len(these | those) >= 1 / 3
    files = {word for word in failed.split()[1:] if re.search(r"[/.:]", word)}
    elsewhere = (
        files and files.isdisjoint(those) and any(re.search(r"[/.:]", w) for w in those - these)
    )
    return is_a_step(call) and alike and not (narrower or hidden or elsewhere)


def _telling_line(output: str) -> str:
    streams = decoded(output)
    texts = [streams.get(name) for name in ("stdout", "output", "stderr")]
    text = "\n".join(one for one in texts if isinstance(one, str)) or output
    lines = [line[:1000].removeprefix("E ") for line in reversed(text.splitlines())]
    telling = (line for pattern in _TELLING for line in lines if pattern.search(line))
    return in_a_line(next(telling, ""), _MAX_FAILURE)


def _new_text(call: Call) -> str:
    texts = (call.arguments.get(name) for name in ("new_string", "new_text", "new_str"))
    return next((text for text in texts if isinstance(text, str) and not call.failed), "")


def _corrections(trace: Trace) -> Iterator[Stumble]:
    for prompt in () if trace.subagent else trace.prompts:
        if _CORRECTS.match(prompt.text) and len(prompt.text.split()) > 3:
            last = [call.command for call in trace.calls[: prompt.after_calls] if call.command]
            failure = in_a_line(prompt.text, _MAX_FAILURE)
            yield Stumble(trace=trace, action="", failure=failure, tried="\n".join(last[-2:]))
