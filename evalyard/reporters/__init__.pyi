from .console import Console as Console
from .files import Json as Json
from .junit import JUnit as JUnit
from .markdown import Markdown as Markdown
from .protocol import Reporter as Reporter
