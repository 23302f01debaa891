from .chat import chat_agent as chat_agent
from .tracing.options import Tracing as Tracing
