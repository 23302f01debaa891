"""Runs in the sandbox. It is given a problem's tests, and passes by running to its end."""

import json
import sys
from pathlib import Path

problem = json.load(sys.stdin)
module = {"__name__": "solution"}
exec(compile(Path("solution.py").read_bytes(), "solution.py", "exec"), module)
candidate = module[problem["entry_point"]]
exec(compile(problem["test"], "tests", "exec"), module)
module["check"](candidate)
