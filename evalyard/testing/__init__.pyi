from .agent import scripted_agent as scripted_agent
from .conformance import SandboxConformance as SandboxConformance
from .model import ScriptedModel as ScriptedModel
from .script import HttpError as HttpError
from .script import ModelReply as ModelReply
from .script import ModelRequest as ModelRequest
from .script import ToolUse as ToolUse
