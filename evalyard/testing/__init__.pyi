from .model import ScriptedModel as ScriptedModel
