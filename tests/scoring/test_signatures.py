"""The keywords that editors show are the fields that definitions take."""

import inspect
import re
import subprocess
import sys
from importlib.util import find_spec
from typing import get_overloads

import pytest

from evalyard import define_config, define_eval, define_experiment
from evalyard.authoring.definitions import Config, Eval, Experiment
from tests.support import REPOSITORY


@pytest.mark.parametrize(
    ("function", "model"),
    [(define_config, Config), (define_experiment, Experiment), (define_eval, Eval)],
)
def test_each_field_is_a_documented_keyword_with_the_same_default(function, model):
    parameters = inspect.signature([function, *get_overloads(function)][-1]).parameters
    fields = {name: field for name, field in model.model_fields.items() if name != "test"}
    assert {name: one.default for name, one in parameters.items()} == {
        name: None if field.is_required() else field.get_default(call_default_factory=True)
        for name, field in fields.items()
    }
    assert re.findall(r"^ {4}(\w+): ", inspect.getdoc(function), re.MULTILINE) == list(parameters)


USE = """
from evalyard import EvalContext, define_config, define_eval, define_experiment
from evalyard.testing import scripted_agent

judge = {"model": "m"}
define_config(
    judge={"model": "m", "timeout": 30},
    pricing={"m": {"input_per_mtok": 1, "output_per_mtok": 5.0}},
    rate_limits={"m": {"requests_per_minute": 60}},
    telemetry={"port": 4318},
    replay_noise=[r"req-\\d+"],
)
define_experiment(agent=scripted_agent(["Hi."]), flags={"a": [1]}, at_least={"pass_rate": 1})
define_experiment(agent=scripted_agent(["Hi."]), runs="3")


@define_eval(judge=judge, tags=["a"], metadata={"a": 1})
async def test(t: EvalContext) -> None:
    t.judge.closed_qa("Polite?").gate()
"""


def test_mappings_type_check_and_a_wrong_type_does_not(tmp_path):
    """It shares the cache of the project's own mypy run."""
    if not find_spec("mypy"):
        pytest.skip("needs mypy, from the extra `lint`")
    file = tmp_path / "use.py"
    file.write_text(USE)
    argv = [sys.executable, "-m", "mypy", file]
    done = subprocess.run(argv, cwd=REPOSITORY, capture_output=True, text=True)
    errors = [line for line in done.stdout.splitlines() if "use.py:" in line]
    assert len(errors) == 1 and 'Argument "runs"' in errors[0], done.stdout + done.stderr
