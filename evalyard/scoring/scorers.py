"""The autoevals scorers behind `t.judge`, and guards for those that users bring."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from evalyard.model.errors import AuthoringError, did_you_mean
from evalyard.scoring.grade import SCORE_ONLY, Weight

_SUMMARY = """\
You are checking a summary against its source. Here is the data:
[BEGIN DATA]
[Source]: {{source}}
***
[Summary]: {{output}}
[END DATA]
Is this a faithful summary of the source: does it give the main points, and state nothing that \
the source does not support?"""

_RUBRIC = """\
You are grading a submitted answer to a task against a rubric. Here is the data:
[BEGIN DATA]
[Task]: {{input}}
***
[Submission]: {{output}}
***
[Rubric]: {{criteria}}
[END DATA]
How well does the submission meet the rubric? From worst to best, the grades are: {{grades}}."""

_BUILT_IN = ("closed_qa", "factuality", "summarizes", "rubric")
_CONSISTENT_SUBSET = 0.4
"""Factuality's lowest score for an answer that does not disagree with the expected one."""
_USUAL_INPUTS = frozenset({"input", "expected", "context", "metadata", "trace"})
_TEMPLATE_TAG = re.compile(r"\{\{[{&\s]*([#^]?)\s*(\w+)")


def built_in(name: str, given: Mapping[str, Any]) -> Callable[[Any], Any]:
    """What makes the scorer of one of `t.judge`'s methods, given the autoevals module."""

    def scorer(autoevals: Any) -> Any:
        if name == "closed_qa":
            return autoevals.ClosedQA()
        if name == "factuality":
            return autoevals.Factuality()
        if name == "summarizes":
            return autoevals.LLMClassifier(name, _SUMMARY, {"Y": 1, "N": 0})
        scale = given["scale"]
        return autoevals.LLMClassifier(
            name, _RUBRIC, scale, grades=", ".join(sorted(scale, key=scale.get))
        )

    return scorer


def stored_scorer(name: str, given: Mapping[str, Any]) -> Callable[[Any], Any]:
    """Like `built_in`, for a stored question, which may also name a scorer of autoevals."""
    if name in _BUILT_IN:
        return built_in(name, given)
    return lambda autoevals: getattr(autoevals, name)()


def weight_of(name: str) -> Weight:
    """How a scorer counts until the eval says otherwise."""
    if name.lower() == "factuality":
        return replace(SCORE_ONLY, pass_mark=_CONSISTENT_SUBSET)
    return SCORE_ONLY


def template_of(scorer: Any) -> str | None:
    """The prompt of a scorer that asks a model to make a choice."""
    if not hasattr(scorer, "classification_tools"):
        return None
    return "\n".join(message["content"] for message in scorer.messages)


def checked_inputs(name: str, scorer: Any, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    """The arguments for a scorer, which would itself ignore a misspelt one."""
    if template := template_of(scorer):
        tags = _TEMPLATE_TAG.findall(template)
        known = {variable for _, variable in tags} - {"output", *scorer.render_args}
        # A section is optional, and the variables in it may be its items' own.
        needed = set() if any(mark for mark, _ in tags) or "trace" in inputs else known - {"input"}
    elif scorer._run_eval_sync.__module__.startswith("autoevals."):
        if _is(scorer, "ListContains"):  # It hands its inputs on to another scorer.
            return inputs
        known = set(inspect.signature(scorer._run_eval_sync).parameters) - {"output", "kwargs"}
        needed = known & {"expected"} if _is(scorer, "ExactMatch", "JSONDiff") else set()
        needed -= set(getattr(scorer, "_partial_args", dict)())
    else:
        return inputs
    for unknown in sorted(inputs.keys() - known - _USUAL_INPUTS):
        hint = did_you_mean(unknown, known) or f" It takes {', '.join(sorted(known)) or 'none'}."
        raise AuthoringError(f"from_autoevals: {name} has no input {unknown!r}.{hint}")
    for missing in sorted(needed - inputs.keys()):
        raise AuthoringError(f"from_autoevals: {name} needs {missing}=.")
    if _is(scorer, "ValidJSON") and (schema := inputs.get("schema", scorer.schema)) is not None:
        return {"expected": schema}  # Only there does it look for one.
    return inputs


def cannot_equal(scorer: Any, value: Any, inputs: Mapping[str, Any]) -> bool:
    """Whether `ExactMatch` would raise, on a list or mapping beside a number or the like."""
    if not _is(scorer, "ExactMatch") or "expected" not in inputs:
        return False
    pair = (value, inputs["expected"])
    has_container = any(isinstance(one, dict | list) for one in pair)
    return has_container and not all(isinstance(one, dict | list | str) for one in pair)


def _is(scorer: Any, *names: str) -> bool:
    return any(kind.__name__ in names for kind in type(scorer).__mro__)
