from .adapters.agent import define_agent as define_agent
from .adapters.agent import define_sandbox_agent as define_sandbox_agent
from .adapters.context import AgentContext as AgentContext
from .api import arun as arun
from .api import bisect as bisect
from .api import run as run
from .authoring.context import EvalContext as EvalContext
from .authoring.definitions import define_config as define_config
from .authoring.definitions import define_eval as define_eval
from .authoring.definitions import define_experiment as define_experiment
from .model.errors import AgentError as AgentError
from .model.errors import StoreError as StoreError
from .model.errors import UsageError as UsageError
from .model.turn import Answer as Answer
from .model.turn import Turn as Turn
from .model.turn import TurnInput as TurnInput
from .model.usage import Usage as Usage
from .runtime.secrets import register_secret as register_secret

__version__: str
