"""From a run to labels, a corrected rate and a better rubric, through the real commands."""

import json

from evalyard.testing import HttpError
from tests.adapters.conftest import serve
from tests.labels.kit import read_rows, write_rows
from tests.scoring.test_judge_models import AS_JSON

__all__ = ["serve"]

EVAL = """
    from evalyard import define_eval

    @define_eval(rows=range(10))
    async def test(t, row):
        await t.send(f"Number {row}")
        t.judge.closed_qa(%r).named("even").gate()
        t.judge.closed_qa("Is it flaky?").named("spare").optional()
"""
PROJECT = {
    "evalyard_config.py": """
        from evalyard import define_config
        config = define_config(judge={"model": "judge"})
    """,
    "experiments/echo.py": """
        from evalyard import define_agent, define_experiment

        @define_agent
        async def agent(input, ctx):
            with open("sent", "a") as log:
                log.write(".")
            return input.text

        experiment = define_experiment(agent=agent)
    """,
    "evals/number_eval.py": EVAL % "Is it nice?",
}


def is_even(text):
    return any(f"Number {number}" in text for number in "02468")


def judge(request):
    """It ignores a forced call, and passes everything unless it is asked whether it is even."""
    if "response_format" not in request.body:
        return "Let me think."
    if "flaky" in request.text and not any(f"Number {n}" in request.text for n in "01"):
        return HttpError(400, "The content filter objects.")
    fails = "Is it even?" in request.text and not is_even(request.text)
    return AS_JSON.replace('"Y"', '"N"') if fails else AS_JSON


def test_labels_show_a_lenient_judge_and_a_retry_shows_the_cure(project, serve):
    model = serve(judge)
    project.write(PROJECT)
    printed = " ".join(project.cli("run", "--record").stdout.split())
    assert "spare: 2 scored, 8 unavailable" in printed and "content filter objects" in printed

    file = project.root / "labels.csv"
    project.cli("label", "latest", "--sample", 10, "--judge", "even", "--out", file)
    rows = [row | {"passed": is_even(row["material"])} for row in read_rows(file)]
    assert "Stored 10 labels" in project.cli("label", "--from", write_rows(file, rows)).stdout

    even, spare = json.loads(project.cli("judges", "--json").stdout)["judges"]
    keys = ("name", "labels", "agreement", "kappa", "judged_rate", "corrected_rate", "false_passes")
    assert [even[key] for key in keys] == ["even", 10, 0.5, 0, 1, 0.5, 5]
    assert even["ci95"][0] < 0.5 < even["ci95"][1] and len(even["disagreements"]) == 5
    assert (spare["judged"], spare["labels"], spare["corrected_rate"]) == (2, 0, None)
    assert "even: judged rate 100.0%, corrected rate 50.0%" in project.cli("report").stdout

    project.write({"evals/number_eval.py": EVAL % "Is it even?"})
    assert "100.0% (was 50.0%)" in project.cli("judges", "--retry", "--model", "cheap").stdout
    assert {request.model for request in model.requests[-10:]} == {"cheap"}

    # Where the test cannot be replayed, the stored question stands in.
    project.write({"evals/number_eval.py": EVAL.replace("Number", "No.") % "Is it even?"})
    retry = ("judges", "--retry", "--json", "--judge", "even")
    stale = json.loads(project.cli(*retry).stdout)
    assert stale["judges"][0]["agreement"] == 0.5 and "prompts have changed" in stale["notes"][0]
    tuned = json.loads(project.cli(*retry, "--criteria", "Is it even?").stdout)
    assert (tuned["judges"][0]["agreement"], tuned["notes"]) == (1, [])
    assert (project.root / "sent").read_text() == "." * 10

    project.write(PROJECT)
    asked = len(model.requests)
    project.cli("run", "--replay", "echo", "number/0000")
    assert len(model.requests) == asked
