"""Prints CI's closing line: count.py RESULTS_FOLDER PASSED_STEPS FAILED_STEPS"""

import json
import sys
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

folder, passed, failed = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
reports = list(folder.glob("*.xml"))
for events in folder.glob("*.events"):
    for line in events.read_text().splitlines():
        outputs = json.loads(line).get("testResult", {}).get("testActionOutput", [])
        reports += [
            Path(unquote(urlparse(o["uri"]).path)) for o in outputs if o["name"] == "test.xml"
        ]
for report in reports:
    for case in ElementTree.parse(report).iter("testcase"):
        verdicts = {child.tag for child in case}
        failed += bool(verdicts & {"failure", "error"})
        passed += not verdicts & {"failure", "error", "skipped"}
print(f"{passed} passed, {failed} failed")
