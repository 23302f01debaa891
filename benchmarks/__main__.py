"""Runs the benchmarks, or those that are named, on a Prefect server of their own."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import commands, conversations, gateway, growth, overhead, payloads, tables
from benchmarks.rig import HERE, Rig


def script(rig: Rig, name: str, *arguments: object) -> None:
    subprocess.run([sys.executable, HERE / f"{name}.py", *map(str, arguments)], env=rig.env)


def parts(rig: Rig, peers: Path, repeats: int, size: float) -> dict:
    return {
        "cold": partial(overhead.cold_start, rig),
        **{
            name: partial(overhead.compare, rig, peers, name, repeats)
            for name in overhead.WORKLOADS
        },
        **{
            name: partial(conversations.compare, rig, peers, name, repeats)
            for name in conversations.JOBS
        },
        **{name: partial(payloads.measure, rig, name, size) for name in payloads.CASES},
        **{f"growth-{name}": partial(growth.compare, rig, name, size) for name in growth.CASES},
        "many-experiments": partial(payloads.many_against_one, rig, repeats),
        "gateway": gateway.added_time,
        "commands": partial(commands.quick_commands, rig, repeats),
        "watch": partial(commands.watch, rig, repeats),
        "limit": partial(commands.shared_limit, rig),
        "budget": partial(commands.budget, rig),
        "sandboxes": partial(script, rig, "sandboxes"),
        "sandbox-gateway": partial(script, rig, "sandbox_gateway"),
        "queries": partial(script, rig, "queries", rig.folder / "year"),
        "viewer": partial(script, rig, "viewer", rig.folder / "viewer"),
        "scale": partial(overhead.scale, rig),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--peers", type=Path, required=True, help="their virtual environment")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--size", type=float, default=1, help="scales the payloads")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="evalyard-bench-") as folder:
        rig = Rig(Path(folder))
        known = parts(rig, options.peers.absolute(), options.repeats, options.size)
        if unknown := set(options.names) - set(known):
            parser.error(f"there is no {', '.join(unknown)}; choose from {', '.join(known)}")
        try:
            wanted = options.names or known
            tables.show({name: run() for name, run in known.items() if name in wanted})
        finally:
            rig.ask("server", "stop")


main()
