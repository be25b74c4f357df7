"""Teach a language model to call your tools, and prove that it does.

The names below are the whole public Python API. Every submodule is internal.
"""

from fctrain.agent.guards import Guards
from fctrain.api.agent import Agent, Outcome
from fctrain.api.synthesis import SynthesisResult, starter_phrasebook, synthesize
from fctrain.errors import FctrainError
from fctrain.tools.decorator import tool
from fctrain.tools.toolbox import Toolbox, ToolError

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "FctrainError",
    "Guards",
    "Outcome",
    "SynthesisResult",
    "ToolError",
    "Toolbox",
    "__version__",
    "starter_phrasebook",
    "synthesize",
    "tool",
]
