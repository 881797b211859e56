"""Real runs are in tests/services/agent/verify/test_go.py, where they share one compilation."""

from ferrum.services.coding.testing.go_tests import GoTests, imports
from tests.support import write_files


def test_a_commands_flags_are_told_from_its_packages():
    tests = GoTests.of(["-race", "-tags", "slow", "-run", "A", "./a/...", "-v"], [])

    assert tests.command("go")[2:] == ["-race", "-tags=slow", "-run=A", "-v", "./a/..."]


def test_only_names_of_packages_reach_the_kept_cache(workspace):
    source = 'package a\r\nimport x "fmt"\r\nimport (\r\n\t"net/http"\r\n\t"-toolexec=evil"\r\n"C")'
    write_files(workspace, {"a.go": source, "b.go": 'import "a/internal/b"\nvar s = "os"'})

    assert imports(workspace) == ["fmt", "net/http", "testing"]
