"""An agent that answers from a script."""

from collections.abc import Mapping, Sequence

from evalyard.adapters.agent import Agent, Reply, define_agent
from evalyard.adapters.context import AgentContext
from evalyard.model.errors import AgentError
from evalyard.model.turn import TurnInput


def scripted_agent(
    script: Sequence[Reply | Exception] | Mapping[str, Reply | Exception], *, name: str = "scripted"
) -> Agent:
    """A remote agent that answers from a script, for trying an eval.

    Args:
        script: A list of answers, which every session starts from its beginning, or a mapping from
            the exact text sent. An answer is what `send` may return, or an exception to raise.
        name: The agent's name in the results.
    """
    replies = [script] if isinstance(script, str) else script

    async def send(input: TurnInput, ctx: AgentContext) -> Reply:
        turn = ctx.session.state["turn"] = ctx.session.state.get("turn", -1) + 1
        try:
            reply = replies[input.text] if isinstance(replies, Mapping) else replies[turn]
        except LookupError:
            raise AgentError(f"The script has no reply to turn {turn}, {input.text!r}.") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    return define_agent(send, name=name)
