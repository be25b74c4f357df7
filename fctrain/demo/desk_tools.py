"""Three more demo tools, for an office desk. They work offline and change nothing, so no mail is sent."""

import random
import re
from typing import Annotated, Any

from pydantic import Field

from fctrain.tools.decorator import tool
from fctrain.tools.toolbox import Toolbox, ToolError

_ANGLES = ["What is next for", "Five charts on", "A closer look at", "The week in", "Analysts are split on"]
_STATUSES = ["label created", "in transit", "out for delivery", "held at customs"]


@tool
def search_news(topic: str, limit: Annotated[int, Field(ge=1, le=5)] = 3) -> dict[str, Any]:
    """Find recent news headlines on a topic. Not for parcels or for mail.

    Args:
        topic: What the news should be about, in a few words.
        limit: How many headlines to return.
    """
    angles = random.Random(f"news {topic.casefold()}").sample(_ANGLES, len(_ANGLES))
    return {"headlines": [f"{angle} {topic}" for angle in angles[:limit]]}


@tool
def send_mail(to: str, subject: str, body: str) -> dict[str, Any]:
    """Send an email. Use it only when the user asks for one to be sent.

    Args:
        to: The recipient's address.
        subject: The subject line.
        body: The text of the mail.
    """
    if not re.fullmatch(r"[^@\s]+@[^@\s]+\.\w+", to):
        raise ToolError(f"{to} is not an email address", retryable=True)
    return {"sent": True, "message_id": f"M{random.Random(f'{to} {subject} {body}').randrange(10**5, 10**6)}"}


@tool
def get_shipment_status(tracking_number: str) -> dict[str, Any]:
    """Get where a parcel is, and how many days it has left to travel. It cannot change or cancel a shipment.

    Args:
        tracking_number: The carrier's number, such as SF1029384756.
    """
    rng = random.Random(f"shipment {tracking_number.upper()}")
    return {"status": rng.choice(_STATUSES), "days_left": rng.randint(2, 9)}


DESK_TOOLBOX = Toolbox([search_news, send_mail, get_shipment_status])
