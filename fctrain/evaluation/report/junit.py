"""Writes the results as JUnit XML for a CI system to show, with a suite for each model and a test for each case."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fctrain.evaluation.evaluator import Evaluation
from fctrain.evaluation.grading import CaseResult

_FORBIDDEN_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def junit_xml(evaluation: Evaluation) -> str:
    root = Element("testsuites", name="fctrain eval")
    for model in evaluation.models:
        suite = SubElement(root, "testsuite", name=model.name)
        suite.extend(_test_element(model.name, result) for result in model.results)
    for element in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    text = _FORBIDDEN_IN_XML.sub(lambda match: ascii(match[0])[1:-1], tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _test_element(model_name: str, result: CaseResult) -> Element:
    case, answer = result.case, result.shown_attempt.answer
    seconds = answer.usage.seconds or 0
    test = Element("testcase", name=case.id, classname=f"{model_name}.{case.category}", time=f"{seconds:.3f}")
    if result.failure:
        if answer.replies:
            expected, output = "; ".join(map(str, case.expected.calls)) or "no call", result.output
        else:
            expected, output = str(case.intent), answer.intent
        failure = SubElement(test, "failure", type=str(result.failure), message=result.message)
        failure.text = f"Input: {case.prompt.messages[-1].content}\nExpected: {expected}\nOutput: {output}"
    elif result.error:
        SubElement(test, "error", type="request_failed", message=result.error)
    return test
