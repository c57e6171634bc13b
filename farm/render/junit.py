"""Renders a report as JUnit XML.

Only findings that count against the commit become failures, so that a CI system agrees with the verdict.
"""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from farm.render.summary import plain, subject
from results.model.environments import Origin
from results.model.reports import Report
from results.rules.findings import counts_against
from results.wording import accuracy

COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(report: Report) -> str:
    root = Element("testsuites", name=plain(subject(report.run)))
    suites: dict[str, Element] = {}

    def add(suite: str, group: str, name: str, outcome: str | None, message: str = "", text: str = "") -> None:
        if suite not in suites:
            suites[suite] = SubElement(root, "testsuite", name=suite)
        case = SubElement(suites[suite], "testcase", classname=plain(group), name=plain(name))
        if outcome:
            SubElement(case, outcome, message=plain(message)).text = plain(text)

    for finding in report.findings:
        outcome = "failure" if counts_against(finding, report.run) else "skipped"
        message = f"{finding.kind} ({'new' if finding.new else 'already on the base'}): {finding.message}"
        text = f"{message}\n{finding.command}\n{finding.detail}"  # GitLab shows the text, but not the attribute.
        add(finding.device, finding.op or "library", finding.case, outcome, message, text)
    for op in report.ops:
        if op.passed:
            add(op.device, op.op, f"{op.op}: passing cases", None)
        if op.origin is Origin.COMPILED and not op.failed:  # JUnit has no state but "skipped" for what did not run.
            state = "compiles" if op.compiled else "not reached"
            add(op.device, op.op, f"{op.op}: {state}", "skipped", f"{accuracy(op)}; no test ran")
    for problem in report.problems:
        add("kernelfarm", "run", problem[:200], "error", problem)
    if not suites:  # Jenkins fails a build whose reports have no case. It is skipped, because nothing passed.
        add("kernelfarm", "run", "no test case passed or failed", "skipped", f"The verdict is {report.verdict}.")
    for element in (*suites.values(), root):
        element.attrib |= {name: str(len(element.findall(f".//{tag}"))) for name, tag in COUNTS.items()}
    indent(root)
    return tostring(root, encoding="unicode") + "\n"
