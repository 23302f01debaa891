"""The side-by-side figures as Markdown, for the README and docs/performance.md."""

from typing import Any

TITLES = {
    "W5": "W5: 64 conversations under a rate limit",
    "W6": "W6: 100 conversations with tools",
    "W1": "W1: one eval",
    "W2": "W2: 2,000 instant calls",
    "W3": "W3: 1,000 one-second calls",
    "W4": "W4: 10,000 instant calls",
}
PEERS = ("Inspect AI", "promptfoo", "pydantic-evals")

Figures = dict[str, Any]
"""By tool, the medians of one workload."""


def show(results: dict[str, Figures]) -> None:
    results = {name: results[name] for name in TITLES if name in results}
    if not results:
        return
    print("\nFor the README:\n")
    rows = [_times(TITLES[name], figures) for name, figures in results.items()]
    _table(["", "Evalyard", "Its server's CPU, on top", *PEERS], rows)
    print("\nFor docs/performance.md:\n")
    ours = [figures["Evalyard"] for figures in results.values()]
    rows = [
        ["Evalyard's own CPU", *(f"{one.cpu:.1f} s" for one in ours)],
        ["Peak memory of its largest process", *(f"{one.megabytes:.0f} MB" for one in ours)],
        ["Its server has every task run after", *(f"{one.catch_up:.1f} s more" for one in ours)],
    ]
    _table(["", *results], rows)


def _times(title: str, figures: Figures) -> list[str]:
    ours = figures["Evalyard"]
    theirs = (_time(figures[peer], ours) if peer in figures else "Not run" for peer in PEERS)
    return [title, _time(ours, None), f"{ours.server_cpu:.1f} s", *theirs]


def _time(one: Any, ours: Any) -> str:
    if errored := getattr(one, "errored", 0):
        return f"{errored:.0f} errored"
    return f"{one.seconds:.1f} s" + (f" ({one.seconds / ours.seconds:.1f}×)" if ours else "")


def _table(header: list[str], rows: list[list[str]]) -> None:
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |")
