from .files import load_text as load_text
from .harbor import load_harbor_tasks as load_harbor_tasks
from .json_files import load_json as load_json
from .repo_tasks import load_repo_tasks as load_repo_tasks
from .rows import load_rows as load_rows
from .yaml_files import load_yaml as load_yaml
