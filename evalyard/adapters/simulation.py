"""`simulated_user`: a model that plays the person talking to the agent."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, StrictStr, StringConstraints

from evalyard.adapters.context import AgentContext
from evalyard.adapters.converters.chat import from_chat_completion
from evalyard.gateway.messages import Endpoint, Json
from evalyard.model.base import InputModel
from evalyard.model.checking import build
from evalyard.model.errors import AgentError, AuthoringError
from evalyard.model.events import Message
from evalyard.model.settings import JudgeSettings
from evalyard.model.usage import Usage
from evalyard.scoring.arguments import key_variable
from evalyard.scoring.judge_client import judge_endpoint

STOP = "###STOP###"
_OPENING = "Hi! How can I help you today?"
_INSTRUCTIONS = """\
You are a user talking to an agent. Your goal:

{goal}

Write only your next message, briefly and in your own words. Give details when they are needed, \
not all at once, and make up no fact that the goal does not give. When the goal is met, or it is \
clear that it cannot be, reply with {stop} and nothing else."""


class SimulatedUser(InputModel):
    """Holds no conversation of its own, so one instance serves any number of attempts."""

    goal: Annotated[StrictStr, StringConstraints(strip_whitespace=True, min_length=1)]
    model: StrictStr | None = None
    base_url: StrictStr | None = None
    api_key_env: Annotated[StrictStr | None, AfterValidator(key_variable)] = None

    async def next(
        self, conversation: Sequence[Message], ctx: AgentContext, judge: JudgeSettings
    ) -> tuple[str | None, Usage | None]:
        """What the user says next, or `None` when they are done, and what deciding it used."""
        model = self.model or judge.model
        if model is None:
            raise AuthoringError("simulated_user needs model=, or a judge model in the config.")
        body = {"model": model, "messages": self._messages(conversation)}
        reply, usage = await self._complete(body, ctx, judge)
        turn = from_chat_completion(reply | {"usage": None})
        text = "".join(event.text for event in turn.events if isinstance(event, Message)).strip()
        if not text or turn.status == "failed":
            raise AgentError(f"The simulated user's model, {model}, gave no whole message.")
        return None if STOP in text else text, usage

    def _messages(self, conversation: Sequence[Message]) -> list[Json]:
        """The roles are swapped, since the model speaks as the user."""
        spoken = [message for message in conversation if message.text.strip()]
        messages = [
            {"role": "system", "content": _INSTRUCTIONS.format(goal=self.goal, stop=STOP)},
            {"role": "user", "content": _OPENING},
        ]
        for message in spoken:
            role = "user" if message.role == "assistant" else "assistant"
            if role == messages[-1]["role"]:  # Some servers insist that the roles alternate.
                messages[-1]["content"] += f"\n\n{message.text}"
            else:
                messages.append({"role": role, "content": message.text})
        if messages[-1]["role"] == "assistant":
            messages.append({"role": "user", "content": "(The agent said nothing.)"})
        return messages

    async def _complete(
        self, body: Json, ctx: AgentContext, judge: JudgeSettings
    ) -> tuple[Json, Usage | None]:
        """Its error is never retryable: the attempt's own retries are for the agent's trouble."""
        endpoint = self._endpoint(judge)
        try:
            with ctx.gateway.scope() as scope:
                async with scope.clock.timeout(judge.timeout):
                    call = await ctx.gateway.complete(endpoint, "/chat/completions", body, "user")
            return call.good_reply(), call.usage
        except AgentError as error:
            raise AgentError(f"The simulated user failed. {error}") from None
        except TimeoutError:
            raise AgentError(f"The simulated user timed out after {judge.timeout:g} s.") from None

    def _endpoint(self, judge: JudgeSettings) -> Endpoint:
        """The judge's key goes only to the judge's endpoint."""
        if self.base_url:
            return Endpoint(self.base_url, self.api_key_env)
        endpoint = judge_endpoint(judge)
        return Endpoint(endpoint.base_url, self.api_key_env or endpoint.api_key_env)


def simulated_user(
    goal: str,
    model: str | None = None,
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
) -> SimulatedUser:
    """A model that plays the user, for `t.converse`.

    Args:
        goal: What the user wants, and anything else that they know.
        model: The model that plays them. Default: the judge's.
        base_url: Its endpoint. Default: the judge's.
        api_key_env: The name of the variable that holds its key.
    """
    return build(SimulatedUser, "simulated_user", locals())
