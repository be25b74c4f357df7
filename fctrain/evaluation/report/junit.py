"""The results as JUnit XML, for a CI system to show: a suite for each model, and a test for each case."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fctrain.evaluation.evaluator import Evaluation
from fctrain.evaluation.grading import Outcome

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def junit_xml(evaluation: Evaluation) -> str:
    root = Element("testsuites", name="fctrain eval")
    for model, outcomes in zip(evaluation.figures["models"], evaluation.outcomes, strict=True):
        suite = SubElement(root, "testsuite", name=model["name"])
        suite.extend(_test(model["name"], outcome) for outcome in outcomes)
    for element in (root, *root):
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(total, str(len(element.findall(f".//{tag}"))))
    indent(root)
    text = tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{_NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)}\n'


def _test(model: str, outcome: Outcome) -> Element:
    case, answer = outcome.case, outcome.telling.answer
    test = Element(
        "testcase", name=case.id, classname=f"{model}.{case.category}", time=f"{answer.usage.seconds or 0:.3f}"
    )
    if outcome.failure:
        lines = {
            "Input": case.prompt.messages[-1].content,
            "Expected": "; ".join(map(str, case.expected.calls)) or "no call" if answer.replies else case.intent,
            "Output": "\n".join(reply.text for reply in answer.replies) if answer.replies else answer.intent,
        }
        failure = SubElement(test, "failure", type=str(outcome.failure), message=outcome.message)
        failure.text = "\n".join(f"{title}: {text}" for title, text in lines.items())
    elif outcome.error:
        SubElement(test, "error", type="request_failed", message=outcome.error)
    return test
