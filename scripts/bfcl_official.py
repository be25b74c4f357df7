"""Judge model output with the leaderboard's own decoders and checker. bfcl_agreement.py runs this.

It needs `bfcl-eval`, whose pins clash with fctrain's, so it runs in an environment of its own. It reads JSON Lines of
{file, id, output, served} on stdin, and prints true, false, or the exception with which the checker gave up.
"""

import json
import sys
from functools import cache
from pathlib import Path
from typing import Any

from bfcl_eval.constants.enums import Language, ReturnFormat
from bfcl_eval.constants.model_config import MODEL_CONFIG_MAPPING
from bfcl_eval.eval_checker import eval_runner

# Two of the leaderboard's entries: one whose output is Qwen's raw text, and one behind OpenAI's chat API.
MODELS = {False: "Qwen/Qwen3-8B-FC", True: "gpt-4o-2024-11-20-FC"}


@cache
def rows_of(path: Path) -> dict[str, Any]:
    return {row["id"]: row for row in map(json.loads, path.read_bytes().splitlines())}


def judge(file: str, id: str, output: Any, served: bool) -> bool:
    path, model, category = Path(file), MODELS[served], id.rpartition("_")[0]
    handler = object.__new__(MODEL_CONFIG_MAPPING[model].model_handler)  # decoding needs no client
    handler.is_fc_model = True
    question = rows_of(path)[id]
    if "relevance" in category:
        return eval_runner._evaluate_single_relevance_entry(handler, id, output, question, model, category)["valid"]
    answer = rows_of(path.parent / "possible_answer" / path.name)[id]["ground_truth"]
    return eval_runner._evaluate_single_ast_entry(
        handler, id, output, answer, question, model, category, Language.PYTHON, ReturnFormat.PYTHON
    )["valid"]


if __name__ == "__main__":
    for line in sys.stdin:
        try:
            print(json.dumps(judge(**json.loads(line))))
        except (AttributeError, KeyError, TypeError) as error:
            print(json.dumps(repr(error)))
