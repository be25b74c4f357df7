"""An intent classifier behind TensorFlow Serving's REST API. It labels a text, and calls no tool."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fctrain.chat import strict_json
from fctrain.errors import FctrainError, RequestError
from fctrain.models.remote.http import Service


def predict_url(base_url: str, name: str) -> str:
    """Returns the URL of a model's predict endpoint. `name` may end in `/versions/N`."""
    return f"{base_url.rstrip('/').removesuffix('/models').removesuffix('/v1')}/v1/models/{name}:predict"


@dataclass(frozen=True)
class IntentClassifier:
    """A client for a model in TensorFlow Serving that labels each user request with an intent.

    `input_tensor` and `output_tensor` are needed only if the model has several inputs or outputs.
    """

    service: Service
    labels: tuple[str, ...] = ()  # These are in the order of the model's scores.
    input_tensor: str | None = None
    output_tensor: str | None = None

    def classify(self, texts: Sequence[str]) -> tuple[list[str], float]:
        """Returns each text's intent, and the seconds that the request took."""
        instances = [{self.input_tensor: text} if self.input_tensor else text for text in texts]
        answer, seconds = self.service.post({"instances": instances})
        if not isinstance(predictions := answer.get("predictions"), list) or len(predictions) != len(texts):
            raise RequestError(f"the server's answer does not hold {len(texts)} prediction(s)", retryable=True)
        return [self._label(self._output(prediction)) for prediction in predictions], seconds

    def _output(self, prediction: Any) -> Any:
        """Returns the tensor that holds the label, out of those in the server's prediction for one text.

        That is the one that `output_tensor` names, or else the only one that is text, or else the only one.
        """
        if not isinstance(prediction, dict):
            return prediction
        if self.output_tensor in prediction:
            return prediction[self.output_tensor]
        texts = [value for value in prediction.values() if isinstance(_unwrapped(value), str)]
        if self.output_tensor or len(texts or prediction) != 1:
            raise FctrainError(f"The classifier's outputs are {', '.join(prediction)}. Name one as --output-tensor.")
        return (texts or list(prediction.values()))[0]

    def _label(self, output: Any) -> str:
        """Turns an output into a label. The output may be the label, its index, or a score for each label."""
        match output := _unwrapped(output):
            case str():
                return output
            case int() if 0 <= output < len(self.labels):
                return self.labels[output]
            case [_, *_] if len(output) == len(self.labels) and all(type(score) in (int, float) for score in output):
                return self.labels[output.index(max(output))]
        raise FctrainError(
            f"The classifier answers {strict_json.dumps(output)[:100]}, which does not pick one of {len(self.labels)} "
            "labels. Give them all as --labels, in the order of its scores."
        )


def _unwrapped(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value
