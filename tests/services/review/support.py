import re
from pathlib import Path

from ferrum.services.review.engine.analysis import FAULT, Analysis
from ferrum.services.review.engine.project import Project
from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.java import JAVA
from tests.support import write_files

CONTROLLER = """\
package shop;

@RestController
class Orders {
    Store store;

    @GetMapping("/orders")
    Object find(@RequestParam String name) throws Exception {
        return store.named(name);
    }
}
"""
STORE = """\
package shop;

class Store {
    Statement statement;

    Object named(String name) throws Exception {
        String sql = "SELECT * FROM orders WHERE name = '" + name + "'";
        return statement.executeQuery(sql);
    }
}
"""
SHOP = {"src/Orders.java": CONTROLLER, "src/Store.java": STORE}


def in_a_class(members):
    imports = "".join(re.findall(r"(?m)^import .*\n", members))
    return f"{imports}class Example {{\n{members.replace(imports, '')}\n}}\n"


def analysed(folder, files):
    """In this process, which saves the start of another."""
    write_files(folder, files)
    outcome = Analysis(Project(Path(folder), sorted(files), JAVA), dict.fromkeys(files), str).run()
    assert not [problem for problem in outcome.problems if FAULT in problem.message]
    return outcome


def rules_fired(folder, members, least=Severity.INFO):
    outcome = analysed(folder, {"Example.java": in_a_class(members)})
    assert not outcome.problems
    return {hit.rule for hit in outcome.hits if hit.severity >= least}


def flaws(outcome):
    """The security rules that a review would show by default."""
    shown = (hit.rule for hit in outcome.hits if hit.severity > Severity.INFO)
    return {rule for rule in shown if JAVA.rules[rule].category == "security"}


def places(review):
    return [(finding.rule, finding.path, finding.line) for finding in review.findings]
