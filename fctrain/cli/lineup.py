"""The contenders that `--model` and `--predictions` name."""

import re
from argparse import Namespace
from os.path import isfile
from pathlib import Path

from fctrain.chat.dialects import DIALECTS
from fctrain.chat.dialects.qwen import QWEN
from fctrain.cli.options import settings_of
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.evaluation import models as contenders
from fctrain.evaluation.models import ModelUnderTest
from fctrain.files import open_text, read_json_or_yaml
from fctrain.models.remote.tfserving import IntentClassifier
from fctrain.models.specs import CLASSIFIER, ModelSpec, service_of, specs_named


def models_of(options: Namespace) -> list[ModelUnderTest]:
    settings, specs = settings_of(options), specs_named(options.model, options.base_url, options.temperature)
    if options.repeat > 1 and not options.temperature and not all(spec.kind for spec in specs):
        log.warning("A local model gives the same greedy answer every time. --repeat needs a --temperature to vary it.")

    def contender(name: str, spec: ModelSpec) -> ModelUnderTest:
        if spec.kind == CLASSIFIER:
            labels, service = _labels(options.labels), service_of(spec, settings)
            model = IntentClassifier(service, labels, options.input_tensor, options.output_tensor)
            return contenders.from_classifier(name, model, batch_size=options.batch_size, threads=options.concurrency)
        if spec.kind:
            return contenders.from_server(name, spec, settings, threads=options.concurrency)
        return contenders.from_local_model(name, spec, settings, batch_size=options.batch_size)

    return list(map(contender, _names(specs), specs))


def predictions_of(options: Namespace) -> list[ModelUnderTest]:
    dialect = DIALECTS[options.dialect or QWEN.name]
    return [contenders.from_predictions(file, dialect, options.repeat) for file in dict.fromkeys(options.predictions)]


def _names(specs: list[ModelSpec]) -> list[str]:
    """Models of one name are told apart by their servers, or else by a number."""
    names: list[str] = []
    for spec in specs:
        name = str(spec)
        if spec.url and any(str(other) == name and other.url != spec.url for other in specs):
            name += "@" + re.sub(r"^\w+://([^/]*@)?|[/?].*", "", spec.url)
        twins = sum(other == name or other.startswith(f"{name} (") for other in names)
        names.append(f"{name} ({twins + 1})" if twins else name)
    return names


def _labels(given: str | None) -> tuple[str, ...]:
    """Between commas, or in a file: a JSON or YAML list, or one to a line."""
    if not given or not isfile(Path(given).expanduser()):  # noqa: PTH113 (Path's raises for a long name)
        if given and "," not in given:
            raise FctrainError(f"--labels {given} is neither a file nor several labels with commas between them.")
        return tuple(label.strip() for label in given.split(",")) if given else ()
    if (path := Path(given).expanduser()).suffix.lower() not in (".json", ".yaml", ".yml"):
        with open_text(path) as file:
            return tuple(filter(None, map(str.strip, file)))
    if not isinstance(labels := read_json_or_yaml(path), list):
        raise FctrainError(f"{path} must be a list of labels, in the order of the classifier's scores.")
    return tuple(map(str, labels))
