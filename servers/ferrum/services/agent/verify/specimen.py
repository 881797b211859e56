"""One test, as far as reading it tells."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Specimen:
    line: int
    body: str
    """Without its name, and in a form that layout and comments don't change."""
    code: str
    """The same, with the helpers and fixtures of its file that it uses."""
    names: frozenset[str]
    checks: int
    """The assertions that are reached and can fail."""
    firm_checks: int
    """Those of them that only one value satisfies."""
    tolerance: float = 0
    assertions: frozenset[str] = frozenset()
    """The code of its checks, in Python."""

    def weaker_than(self, earlier: "Specimen") -> str:
        if self.checks < earlier.checks:
            return f"{self.checks} of its {earlier.checks} assertions can still fail"
        if self.firm_checks < earlier.firm_checks:
            return "an exact assertion became a loose one"
        return "its tolerance grew" if self.tolerance > earlier.tolerance else ""
