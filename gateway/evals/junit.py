"""An eval's result as JUnit XML, which CI systems show."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gateway.evals.results import EvalResult

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit(result: EvalResult, name: str, baseline: EvalResult | None) -> bytes:
    """The XML. A case that fails no more often than in the baseline counts as skipped, as for the exit code."""
    worse = {case.name for case in result.worse_than(baseline)}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=name, tests=str(len(result.cases)))
    for case in result.cases:
        seconds = sum(trial.seconds for trial in case.trials)
        test = SubElement(suite, "testcase", classname=name, name=case.name, time=f"{seconds:.3f}")
        if failed := [trial for trial in case.trials if not trial.passed]:
            kind = "skipped" if case.name not in worse else "error" if all(t.error for t in failed) else "failure"
            SubElement(test, kind, message=failed[0].problems[0]).text = "\n".join(case.explanation())
    for total, kind in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{kind}"))))
    indent(root)
    return _NOT_IN_XML.sub("\ufffd", tostring(root, encoding="unicode")).encode() + b"\n"
