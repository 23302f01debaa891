"""Has Prefect post to a webhook when a run fails or crashes, or a regression is confirmed.

    WEBHOOK_URL=... python automations.py [EXPERIMENT]

EXPERIMENT is an id, or its beginning and a `*`; the default is every experiment. A crash is posted
whatever its experiment. The webhook gets `{"text": "..."}`. Running this again replaces what it
made before.
"""

import os
import sys
from contextlib import suppress

from prefect.automations import Automation
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.events.actions import SendNotification
from prefect.events.schemas.automations import EventTrigger
from slugify import slugify

BODY = "{{ event.payload.summary }}\n{{ event.payload.url }}"


def notify(name: str, trigger: EventTrigger, action: SendNotification) -> None:
    with suppress(ValueError):
        Automation.read(name=name).delete()
    Automation(name=name, trigger=trigger, actions=[action]).create()
    print(f"Created the automation {name!r}.")


def main(url: str, experiment: str = "*") -> None:
    webhook = CustomWebhookNotificationBlock(
        name="Evalyard",
        url="{{url}}",
        secrets={"url": url},
        json_data={"text": "{{subject}}\n{{body}}"},
    )
    block = webhook.save(slugify(f"evalyard {experiment}"), overwrite=True)
    resource = {"prefect.resource.id": f"evalyard.experiment.{experiment}"}
    notify(
        f"Evalyard: {experiment} failed",
        EventTrigger(
            expect={"evalyard.run.finished"}, match=resource | {"evalyard.result": "failed"}
        ),
        SendNotification(
            block_document_id=block, subject="{{ event.payload.experiment }} failed", body=BODY
        ),
    )
    notify(
        f"Evalyard: {experiment} regressed",
        EventTrigger(expect={"evalyard.regression"}, match=resource),
        SendNotification(
            block_document_id=block,
            subject="{{ event.payload.experiment }} regressed: "
            "{{ event.payload.regressed | join(', ') or 'the suite as a whole' }}",
            body=BODY,
        ),
    )
    notify(
        "Evalyard: a deployment run crashed",
        EventTrigger(
            expect={"prefect.flow-run.Crashed"},
            match_related=[
                {"prefect.resource.role": "flow", "prefect.resource.name": "evalyard-experiment"},
                {"prefect.resource.role": "deployment"},
            ],
        ),
        SendNotification(
            block_document_id=block,
            subject="{{ deployment.name }} crashed",
            body="{{ flow_run.state.message }}\n{{ flow_run | ui_url }}",
        ),
    )


if __name__ == "__main__":
    if len(sys.argv) > 2 or not os.environ.get("WEBHOOK_URL"):
        sys.exit(__doc__)
    main(os.environ["WEBHOOK_URL"], *sys.argv[1:])
