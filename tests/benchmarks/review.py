"""`ferrum review` on a large folder of Java, beside PMD's quickstart rules.

python -m tests.benchmarks.review FOLDER PMD

Exits 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter

from tests.support import FERRUM

LINES_A_SECOND, MEGABYTES, LINES_A_FINDING = 50_000, 1000, 2000


def measured(*command):
    """Its output, wall and CPU seconds, and the megabytes of its largest process."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryDirectory() as home:
        started = time.monotonic()
        environ = os.environ | {"FERRUM_HOME": home}
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL, env=environ)
        _, process.returncode, used = os.wait4(process.pid, 0)
        wall = time.monotonic() - started
        output.seek(0)
        return output.read(), wall, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def main(folder, pmd):
    output, wall, cpu, megabytes = measured(FERRUM, "review", folder, "--json")
    review = json.loads(output)
    lines, total = review["lines"], review["total"]
    print(f"Ferrum: {wall:.1f} s, {cpu:.1f} s of CPU, {megabytes:.0f} MB. {review['summary']}")
    print(f"{lines / cpu:,.0f} lines a CPU second; a finding in {lines / total:,.0f} lines")
    print(Counter(finding["rule"] for finding in review["findings"]).most_common(), flush=True)
    rules = ("--rulesets", "rulesets/java/quickstart.xml", "--no-cache", "--no-progress")
    output, peers_wall, peers_cpu, peak = measured("sh", pmd, "check", "--dir", folder, *rules)
    findings = len(output.splitlines())
    print(
        f"PMD: {peers_wall:.1f} s, {peers_cpu:.1f} s of CPU, {peak:.0f} MB, {findings:,} findings"
    )
    is_fast = lines / cpu >= LINES_A_SECOND and wall < peers_wall
    return not (is_fast and megabytes < MEGABYTES and lines / total >= LINES_A_FINDING)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
