"""The demo tools. They work offline and change nothing: each result is made up from a hash of the arguments.

The docstrings below are part of the tools' schemas, and so of the `demo` training data. Changing one changes the data's
fingerprint, and stored runs would no longer continue.
"""

import datetime
import random
from typing import Any, Literal

from fctrain.tools.arithmetic import evaluate_arithmetic
from fctrain.tools.decorator import tool
from fctrain.tools.toolbox import Toolbox

_OCCASIONS = ["Budget", "Design", "Sales", "Hiring", "Launch", "Safety", "Travel", "Roadmap", "Support", "Security"]
_MEETINGS = ["review", "meeting", "workshop", "call", "briefing", "lunch"]


@tool
def get_weather(city: str, unit: Literal["celsius", "fahrenheit"] = "celsius") -> dict[str, Any]:
    """Get the temperature and sky in a city."""
    rng = random.Random(f"weather {city.casefold()}")
    celsius = rng.randint(2, 34)
    temperature = celsius if unit == "celsius" else round(celsius * 9 / 5 + 32)
    return {"temperature": temperature, "sky": rng.choice(["sunny", "cloudy", "rainy", "foggy", "windy"])}


@tool
def get_air_quality(city: str) -> dict[str, Any]:
    """Get the air pollution index of a city."""
    index = random.Random(f"air {city.casefold()}").randint(10, 180)
    return {"aqi": index, "level": "good" if index <= 50 else "moderate" if index <= 100 else "unhealthy"}


@tool
def calculate(expression: str) -> dict[str, Any]:
    """Work out arithmetic, such as 2 * 3."""
    return {"result": evaluate_arithmetic(expression)}


@tool
def translate(text: str, language: str) -> dict[str, Any]:
    """Translate text into a language."""
    return {"translation": f"[{language}] {text}"}


@tool
def read_mail(sender: str) -> dict[str, Any]:
    """Read the latest mail from a person."""
    rng = random.Random(f"mail {sender.casefold()}")
    day = datetime.date(2031, 1, 1) + datetime.timedelta(rng.randrange(365))
    return {"subject": f"{rng.choice(_OCCASIONS)} {rng.choice(_MEETINGS)}", "date": day}


@tool
def add_event(title: str, date: datetime.date) -> dict[str, Any]:
    """Add an event to the calendar."""
    return {"added": True}


DEMO_TOOLBOX = Toolbox([get_weather, get_air_quality, calculate, translate, read_mail, add_event])
