"""Reading what a script has printed: whether that is its fault, and the part that tells."""

import re
from difflib import SequenceMatcher

from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.ranks.messages import Tried
from sbpcheck.ranks.outcome import message_pattern
from sbpcheck.ranks.scripts import SCRIPT_NAME

_FRAME = re.compile(r'(?m)^\s*File "([^"]+)", line')
_EXCEPTION = re.compile(r"(?m)^(?:[\w.]+\.)?(\w+(?:Error|Exception|Failed|Unsupported)\b.*)$")
_PACKAGES = re.compile(r'(?<=File ")[^"]*[/\\](?:(?:site|dist)-packages|python3\.\d+)[/\\]')
# The stack of one process that hangs, down to the script.
_FIRST_DUMP = re.compile(r'(?s)Timeout \(.*?File "repro.py", line \d+ in \S+')
_FIRST_RANK = re.compile(r"-- Process \d+ terminated with the following error:")
_HANG, _CRASH = "Timeout (", re.compile(r"with signal SIG|ended with the exit code -\d")
_ALIKE = 0.7  # A message may name a mesh's axes, and a script has other names for them.
_HEAD, _TAIL = 10, 30  # lines


def shows(tried: Tried, verdict: Verdict, must_raise: bool = False) -> bool:
    """Whether the script has ended as its case did, and for the same reason."""
    if verdict.status == Status.PASS or tried.code != 1:
        return verdict.status == Status.PASS and tried.code == 0
    if verdict.status == Status.HANG:
        return _HANG in tried.output
    if verdict.status == Status.CRASH:
        return bool(_CRASH.search(tried.output))
    if verdict.status == Status.WRONG:
        raised = _EXCEPTION.findall(tried.output)
        last = "".join(_FRAME.findall(tried.output)[-1:])
        by_the_script = last == SCRIPT_NAME or "/testing/" in last
        return by_the_script and any(line.startswith("AssertionError") for line in raised)
    return must_raise or bool(same_exception(tried, verdict))


def same_exception(tried: Tried, verdict: Verdict) -> str:
    """The line in which the script has raised what its case did, if it has."""
    raised: list[str] = _EXCEPTION.findall(tried.output)
    # Ranks may raise different errors, and a script shows that of the first to end.
    others = (line.partition(" raised ")[2] for line in verdict.details)
    symptoms = [verdict.symptom, *map(message_pattern, filter(None, others))]
    return next((x for x in raised for own in symptoms if _is_alike(message_pattern(x), own)), "")


def _is_alike(message: str, symptom: str) -> bool:
    kind, _, words = message.partition(": ")
    if kind != symptom.partition(":")[0]:  # That of a refusal has no type.
        return bool(words) and words == symptom
    return SequenceMatcher(None, message, symptom).ratio() >= _ALIKE


def telling_part(output: str) -> list[str]:
    """Without this machine's folders, and without what only passes a rank's error on."""
    first, dump = _FIRST_RANK.search(output), _FIRST_DUMP.search(output)
    told = dump[0] if dump else output[first.start() if first else 0 :]
    lines = [x for x in _PACKAGES.sub("", told).strip().splitlines() if x.strip(" ^~") or not x]
    if len(lines) <= _HEAD + _TAIL + 1:
        return lines
    return [*lines[:_HEAD], f"[{len(lines) - _HEAD - _TAIL} lines left out]", *lines[-_TAIL:]]
