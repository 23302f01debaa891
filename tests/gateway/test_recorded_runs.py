"""`run --record` and `run --replay`, with each kind of agent that calls from this process."""

import json

import pytest

import evalyard
from evalyard.model.errors import UsageError
from evalyard.testing import ScriptedModel, ToolUse

KEY = "sk-recorded-0123456789abcdef"
PROJECT = {
    "evalyard_config.py": """
        import os
        from evalyard import define_config

        config = define_config(
            judge={"model": "gpt-4o", "base_url": os.environ["OPENAI_BASE_URL"]},
            replay_noise=[r"ticket-\\d+"],
        )
    """,
    "shop.py": """
        import os, random

        def track(order: int) -> str:
            "Says when an order arrives."
            return f"{os.environ.get('DAY', 'Monday')}, ticket-{random.getrandbits(40)}"
    """,
    "experiments/chat.py": """
        import os
        from evalyard import define_experiment
        from evalyard.adapters import chat_agent
        from shop import track

        url = os.environ["OPENAI_BASE_URL"]
        agent = chat_agent(base_url=url, api_key_env="OPENAI_API_KEY", tools=[track], revision="1")
        experiment = define_experiment(agent=agent, model="gpt-4o")
    """,
    "experiments/sdk.py": """
        from openai import OpenAI
        from evalyard import define_agent, define_experiment

        client = OpenAI()

        @define_agent  # Without gateway=True, and it swallows errors.
        def sdk(input, ctx):
            messages = [{"role": "user", "content": input.text}]
            try:
                stream = client.chat.completions.create(model="m", messages=messages, stream=True)
                return "".join(it.choices[0].delta.content or "" for it in stream if it.choices)
            except Exception:
                return "It is on its way."

        experiment = define_experiment(agent=sdk)
    """,
    "evals/order_eval.py": """
        import os
        from evalyard import define_eval
        from evalyard.adapters import simulated_user

        @define_eval
        async def test(t):
            await t.send(os.environ.get("QUESTION", "Where is order 7?"))
            await t.converse(simulated_user("Thank them."), max_turns=1)
            t.succeeded()
            t.judge.closed_qa("Is it polite?").gate()
    """,
}


def script(request):
    if "select_choice" in request.tools:
        return ToolUse("select_choice", {"reasons": "It is.", "choice": "Y"})
    if "track" in request.tools and not request.tool_results:
        return ToolUse("track", {"order": 7})
    return f"It is on its way. The key is {KEY}."


def test_a_recorded_run_replays_free_with_no_key_and_is_no_history(project):
    project.write(PROJECT)
    with ScriptedModel(script) as model:
        project.env |= {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": KEY}
        project.cli("run", "--record")
        paid = len(model.requests)
        project.env |= {"OPENAI_API_KEY": ""}
        replay = json.loads(project.cli("run", "--replay", "--runs", 3, "--json").stdout)
        changed = {"DAY": "Friday", "QUESTION": "Where is order 7?"}
        tool = project.cli("run", "chat", "--replay", code=1, env=changed).stdout
        prompt = project.cli(
            "run", "sdk", "--replay", code=1, env={"QUESTION": "Where is 8?"}
        ).stdout
    assert len(model.requests) == paid

    for name in ("chat", "sdk"):
        text = (project.root / f"recordings/{name}/order/0.json").read_text()
        assert KEY not in text
        assert {call["role"] for call in json.loads(text)["calls"]} == {"agent", "user", "judge"}
    for summary in replay["experiments"]:
        assert (summary["attempts"]["passed"], summary["cost_usd"]) == (3, 0)
        assert summary["run"]["replayed"]
        assert (summary["change"], "is a replay" in summary["sentences"][-1]) == (None, True)
    assert all(word in tool for word in ("a tool result", "Monday", "Friday"))
    assert all(word in prompt for word in ("recordings/sdk/order/0.json", "Where is 8?"))
    in_replays = f"where run_id >= '{replay['run_id']}'"
    assert project.rows("model_calls", "max(cost_usd) as most", in_replays) == [{"most": 0}]
    # The errored replays have not displaced the recorded run's pass.
    assert "nothing to run" in project.cli("run", "chat", "--failed").stdout


@pytest.mark.parametrize("flag", ["record", "confirm", "classify"])
def test_flags_that_would_call_a_model_do_not_go_with_replay(flag):
    with pytest.raises(UsageError, match=f"--replay does not go with --{flag}"):
        evalyard.run(replay=True, **{flag: True})
