"""Has Prefect post to a webhook when a run fails, regresses, dies or does not take place.

    WEBHOOK_URL=... python automations.py [EXPERIMENT]

Run it in a project, for that project's alerts. Outside any, it covers all projects. The webhook
gets `{"text": "..."}`. Running it again replaces what it made before.
"""

import argparse
import os
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from prefect.automations import Automation
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.events.actions import ChangeFlowRunState, SendNotification
from prefect.events.schemas.automations import EventTrigger
from slugify import slugify

from evalyard.project.loading import open_project

HEARTBEAT = "evalyard.run.heartbeat"
FINISHED = "evalyard.run.finished"
STARTS = ("schedule", "deployment", "ci", "terminal", "python")
RUN = "{{ event.payload.project_name }}: {{ event.payload.experiment }}"
SUMMARY = "{{ event.payload.summary }}\nStarted by: {{ event.payload.started_by }}"
URL = "\n{{ event.payload.url }}"


def states(*names: str) -> set[str]:
    return {f"prefect.flow-run.{name}" for name in names}


ENDED = states("Completed", "Failed", "Cancelled", "Crashed", "TimedOut")


def unless_followed(after: set[str], by: set[str], within: timedelta, **matching) -> EventTrigger:
    """Fires for each resource that has one of these events, and then none of those in time."""
    each = {"prefect.resource.id", "evalyard.project"}
    return EventTrigger(
        after=after, expect=by, within=within, posture="Proactive", for_each=each, **matching
    )


def create(name: str, trigger: EventTrigger | None, action) -> None:
    name = f"Evalyard: {name}"
    with suppress(ValueError):
        Automation.read(name=name).delete()
    if trigger:
        Automation(name=name, trigger=trigger, actions=[action]).create()
        print(f"Created the automation {name!r}.")


def main(url: str, options: argparse.Namespace) -> None:
    runs = {"prefect.resource.id": f"evalyard.experiment.{options.experiment}"}
    flow_runs = [
        {"prefect.resource.role": "flow", "prefect.resource.name": "evalyard-experiment"},
        {"prefect.resource.role": "deployment"},
    ]
    scope, deployment = "all projects", "{{ deployment.name }}"
    with open_project(None, or_here=True) as project:
        if any(Path(project.root, name).exists() for name in ("evals", "evalyard_config.py")):
            scope = runs["evalyard.project"] = project.identity.id
            flow_runs.append({"prefect.resource.id": f"prefect.tag.evalyard-project:{scope}"})
            deployment = f"{{% raw %}}{project.identity.name}{{% endraw %}}: {deployment}"
    experiments = f"{scope}: {options.experiment}"
    block = CustomWebhookNotificationBlock(
        name="Evalyard",
        url="{{url}}",
        secrets={"url": url},
        json_data={"text": "{{subject}}\n{{body}}"},
    ).save(slugify(f"evalyard {experiments}"), overwrite=True)

    def post(subject: str, body: str) -> SendNotification:
        return SendNotification(block_document_id=block, subject=subject, body=body)

    started = runs | {"evalyard.started-by": options.started_by}
    create(
        f"{experiments} failed",
        EventTrigger(expect={FINISHED}, match=started | {"evalyard.result": "failed"}),
        post(f"{RUN} failed", SUMMARY + URL),
    )
    regressed = "{{ event.payload.regressed | join(', ') or 'the suite as a whole' }}"
    create(
        f"{experiments} regressed",
        EventTrigger(expect={"evalyard.regression"}, match=started),
        post(f"{RUN} regressed: {regressed}", SUMMARY + URL),
    )
    scheduled = runs | {"evalyard.started-by": "schedule"}
    gap = timedelta(hours=options.missing_hours)
    create(
        f"{experiments} is missing",
        unless_followed({FINISHED}, {FINISHED}, gap, match=scheduled) if gap else None,
        post(f"{RUN} is missing", f"No scheduled run has ended for {gap}. The last one:{URL}"),
    )
    late = timedelta(minutes=options.late_minutes)
    taken_up = ENDED | states("Pending", "Running", "AwaitingConcurrencySlot")
    create(
        f"{scope}: a deployment run did not start",
        unless_followed(states("Late"), taken_up, late, match_related=flow_runs),
        post(
            f"{deployment} did not start",
            f"No worker and no `evalyard serve` has taken it up for {late}.\n"
            "{{ flow_run | ui_url }}",
        ),
    )
    create(
        f"{scope}: a deployment run crashed",
        EventTrigger(expect=states("Crashed"), match_related=flow_runs),
        post(f"{deployment} crashed", "{{ flow_run.state.message }}\n{{ flow_run | ui_url }}"),
    )
    # Only Evalyard's deployment runs have this heartbeat, and one automation serves all projects.
    silence = timedelta(seconds=options.silent_seconds)
    create(
        "a silent deployment run has crashed",
        unless_followed({HEARTBEAT}, {HEARTBEAT} | ENDED, silence),
        ChangeFlowRunState(
            state="CRASHED",
            message=f"It gave no sign of life for {silence.total_seconds():.0f} s. "
            "`evalyard run --resume` runs the rest.",
        ),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("experiment", nargs="?", default="*", help="an id, or its beginning and a *")
    add("--started-by", nargs="+", choices=STARTS, default=list(STARTS), help="default: all")
    add("--missing-hours", type=float, default=26, help="between scheduled runs; 0 for no alert")
    add("--late-minutes", type=float, default=15, help="that a run may wait for a worker")
    add("--silent-seconds", type=float, default=120, help="after which a run counts as dead")
    arguments = parser.parse_args()
    if not os.environ.get("WEBHOOK_URL"):
        parser.error("set WEBHOOK_URL to the address that gets the alerts")
    main(os.environ["WEBHOOK_URL"], arguments)
