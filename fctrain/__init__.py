"""Teach a language model to call your tools, and prove that it does.

The names below are the whole public Python API. Every submodule is internal.
"""

from fctrain.api.agent import Agent, Outcome
from fctrain.api.data import check_data, convert_data
from fctrain.api.evaluation import evaluate
from fctrain.api.export import export
from fctrain.api.synthesis import SynthesisResult, starter_phrasebook, synthesize
from fctrain.api.tools import load_toolbox
from fctrain.api.training import load_run, plan, train
from fctrain.data.audit.report import DataReport
from fctrain.data.rows import Problem
from fctrain.errors import FctrainError
from fctrain.evaluation.evaluator import Evaluation
from fctrain.exporting.result import ExportResult
from fctrain.rollout.guards import Guards
from fctrain.runs.run import Run
from fctrain.tools.decorator import tool
from fctrain.tools.toolbox import Toolbox, ToolError
from fctrain.training.plan_types import Plan

__version__ = "0.2.0"
__all__ = [
    "Agent",
    "DataReport",
    "Evaluation",
    "ExportResult",
    "FctrainError",
    "Guards",
    "Outcome",
    "Plan",
    "Problem",
    "Run",
    "SynthesisResult",
    "ToolError",
    "Toolbox",
    "__version__",
    "check_data",
    "convert_data",
    "evaluate",
    "export",
    "load_run",
    "load_toolbox",
    "plan",
    "starter_phrasebook",
    "synthesize",
    "tool",
    "train",
]
