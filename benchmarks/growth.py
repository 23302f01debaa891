"""How CPU time and memory grow when a feature's input is ten times as large."""

from benchmarks import features, payloads
from benchmarks.payloads import Case
from benchmarks.rig import Rig

CASES = features.CASES | payloads.CASES


def compare(rig: Rig, name: str, size: float) -> None:
    """A payload's documented size is the large one, and a feature's is the usual one."""
    usual = size / 10 if name in payloads.CASES else size
    small, large = Case(rig, usual), Case(rig, 10 * usual)
    for case in (small, large):
        CASES[name](case)
    for (_, one), (title, ten) in zip(small.timings, large.timings, strict=True):
        cpu = f"{one.cpu:.1f} s to {ten.cpu:.1f} s ({ten.cpu / one.cpu:.1f}×)"
        memory = f"{ten.megabytes:.0f} MB ({ten.megabytes / one.megabytes:.1f}×)"
        print(f"| {title} | {cpu} | {memory} |", flush=True)
