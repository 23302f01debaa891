from .chat import chat_agent as chat_agent
