from recordings import TASKS, recording, turns

from evalyard import EvalContext, define_eval
from evalyard.expect import equals


@define_eval(rows=TASKS, key=lambda row: f"{row['task']:02}")
async def test(t: EvalContext, row: dict[str, int]) -> None:
    """Replays one airline task. The benchmark's recorded reward decides it."""
    record = recording(t)
    for text, _ in turns(record):
        await t.send(text)
    t.check(record["reward"], equals(1))
    # A threshold of 0 records the score, and never fails.
    t.called_tool("transfer_to_human_agents").at_least(0)
    t.used_no_tools().at_least(0)
