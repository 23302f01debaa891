"""What `--record` and `--replay` do to one try of an attempt."""

from contextlib import AbstractContextManager

from evalyard.gateway.attempt import AttemptGateway, CallScope
from evalyard.gateway.hook import tied
from evalyard.gateway.recordings import files
from evalyard.gateway.recordings.recorder import CallRecorder
from evalyard.gateway.recordings.replayer import CallReplayer
from evalyard.model.attempt import AttemptKey, AttemptResult
from evalyard.project.plan import Plan
from evalyard.runtime.threads import in_thread


class TryRecording:
    """Puts a recorder in front of the try's provider, or a replayer in its place."""

    def __init__(self, plan: Plan, key: AttemptKey, gateway: AttemptGateway) -> None:
        self._gateway = gateway
        self._root = root = plan.project.root
        self._key = key
        self._recorder: CallRecorder | None = None
        if plan.request.replay:
            replayer = CallReplayer(root, key, plan.project.config.replay_noise, gateway.fail)
            gateway.provider, gateway.is_recorded = replayer, replayer.has
        else:
            self._recorder = gateway.provider = CallRecorder(gateway.provider)

    def catching_calls(self) -> AbstractContextManager[object]:
        """Also takes in the SDK calls of a test, or of an agent without `gateway=True`."""
        return tied(CallScope(self._gateway, None, keep_calls=False), "")

    async def save(self) -> None:
        if self._recorder:
            await in_thread(files.save, self._root, self._key, self._recorder.recording())

    def as_stored(self, result: AttemptResult) -> AttemptResult:
        """A replay has spent nothing, though assertions have seen the recorded cost."""
        if self._recorder:
            return result
        free = {"cost_usd": 0.0}
        others = {
            name: 0.0 for name in ("judge_cost_usd", "user_cost_usd") if getattr(result, name)
        }
        turns = tuple(turn.model_copy(update=free) for turn in result.turns)
        assertions = tuple(
            one.model_copy(update=free) if one.cost_usd else one for one in result.assertions
        )
        parts = {"turns": turns, "assertions": assertions, "cost_partial": False}
        return result.model_copy(update=free | others | parts)
