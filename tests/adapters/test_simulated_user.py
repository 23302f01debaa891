import pytest

from evalyard import AgentError
from evalyard.adapters import Message, simulated_user
from evalyard.model.errors import AuthoringError, UsageError
from evalyard.model.settings import JudgeSettings
from evalyard.testing import HttpError

JUDGE = JudgeSettings(model="judge-model")
SO_FAR = [Message(role="user", text="Refund me."), Message(role="assistant", text="Which order?")]


async def test_it_speaks_as_the_user_until_it_is_done(serve, ctx):
    model = serve([HttpError(429, retry_after=0), " Order 7. ", "Thanks! ###STOP###"])
    ctx.http.headers["x-agent-secret"] = "mine"
    user = simulated_user("Get order {7} refunded.")
    text, usage = await user.next(SO_FAR, ctx, JUDGE)
    assert (text, usage.output_tokens, usage.model) == ("Order 7.", 20, "judge-model")
    assert await user.next(SO_FAR, ctx, JUDGE) == (None, usage)

    request = model.requests[-1]
    assert "Get order {7} refunded." in request.messages[0][1]
    assert request.messages[2:] == [("assistant", "Refund me."), ("user", "Which order?")]
    assert "authorization" in request.headers
    assert "x-agent-secret" not in request.headers


async def test_its_own_endpoint_does_not_get_the_judges_key(serve, ctx):
    model = serve(["Hello."])
    await simulated_user("Say hello.", "local", base_url=model.url).next([], ctx, JUDGE)
    assert model.requests[0].model == "local"
    assert "authorization" not in model.requests[0].headers


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([" "], "no whole message"),
        ([HttpError(401)], "401"),
        ([HttpError(500, retry_after=0)] * 5, "500"),
    ],
)
async def test_a_user_that_fails_is_not_taken_to_be_done(serve, ctx, script, message):
    serve(script)
    with pytest.raises(AgentError, match=f"simulated user.*{message}"):
        await simulated_user("Say hello.").next([], ctx, JUDGE)


async def test_it_needs_a_goal_and_a_model(ctx):
    with pytest.raises(UsageError, match="goal"):
        simulated_user(" ")
    with pytest.raises(AuthoringError, match="model="):
        await simulated_user("Say hello.").next([], ctx, JudgeSettings())
