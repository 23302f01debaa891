"""What a sweep costs beside its attempts, and whether it distorts its models' latencies.

python -m benchmarks.sweep [--cells 12 100]
"""

import argparse
import asyncio
import io
import tempfile
import time
from contextlib import redirect_stdout

import evalyard
from evalyard import define_agent, define_eval, define_experiment

SECONDS = {"quick": 0.25, "slow": 0.75}
CAPACITY = 16
"""How many calls each model serves at once. Further ones wait, as at a real provider."""


def run(experiment, evals: int):
    @define_eval(rows=range(evals))
    async def answers(t, number):
        await t.send(str(number))
        assert t.reply

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        return evalyard.run(experiment, answers, project=folder)


def latencies(**settings) -> dict[str, float]:
    """By experiment."""
    serving = {model: asyncio.Semaphore(CAPACITY) for model in SECONDS}

    @define_agent
    async def provider(input, ctx):
        async with serving[ctx.model]:
            await asyncio.sleep(SECONDS[ctx.model])
        return "Yes."

    summary = run(define_experiment(agent=provider, **settings), 32)
    return {one.experiment: one.scores["latency_p50_s"].value for one in summary.experiments}


@define_agent
async def instant(input, ctx):
    return "Yes."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="*", default=[12, 100])
    sizes = parser.parse_args().cells
    swept = latencies(matrix={"model": list(SECONDS), "prompt": range(6)})
    for model in SECONDS:
        (alone,) = latencies(model=model).values()
        worst = max(seconds for id, seconds in swept.items() if model in id)
        print(f"{model}: {alone:.3f} s alone, and at most {worst:.3f} s among 12 cells", flush=True)
    for cells in sizes:
        wall, cpu = time.perf_counter(), time.process_time()
        run(define_experiment(agent=instant, matrix={"n": range(cells)}), 1)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"{cells} cells of one instant attempt: {wall:.1f} s, {cpu:.1f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
