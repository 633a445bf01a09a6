"""A report as JUnit XML: a suite per spec and a test case per clause that was to be graded."""

from xml.etree import ElementTree as xml

from seqconform.conformance.core.results import Report
from seqconform.conformance.report import wording

_TAGS = {"fail": "failure", "error": "error", "inconclusive": "failure"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report) -> str:
    root = xml.Element("testsuites", name=wording.printable(report.implementation.name))
    results = list(filter(report.concerns, report.results))
    specs = dict.fromkeys(result.spec for result in results)
    suites = {spec: xml.SubElement(root, "testsuite", name=spec) for spec in specs}
    for result in results:
        case = xml.SubElement(suites[result.spec], "testcase", name=result.clause)
        case.set("classname", result.clause.rpartition(".")[0])
        case.set("time", f"{result.seconds:.3f}")
        if result.status != "pass":
            message = f"{wording.STATUS[result.outcome]}: {wording.printable(wording.note(result))}"
            outcome = xml.SubElement(case, _TAGS.get(result.outcome, "skipped"), message=message)
            if result.outcome in _TAGS:
                outcome.text = "\n".join([result.text, *wording.failure_lines(result)])
        if result.output:
            xml.SubElement(case, "system-err").text = wording.printable(result.output)

    if problems := wording.problems(report):
        run = xml.SubElement(root, "testsuite", name="run")
        case = xml.SubElement(run, "testcase", name="run", classname="seqconform")
        xml.SubElement(case, "error", message=wording.printable("; ".join(problems)))
    for group in (root, *root):
        cases = group.findall(".//testcase")
        group.set("tests", str(len(cases)))
        group.set("time", f"{sum(float(case.get('time', 0)) for case in cases):.3f}")
        for attribute, tag in _COUNTS.items():
            group.set(attribute, str(len(group.findall(f".//{tag}"))))
    del root.attrib["skipped"]  # Jenkins's schema allows it on a suite only
    xml.indent(root)
    return xml.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"
