import pytest

from uda.adapt.pipeline.decision import Finding, Reason, select

GOOD, FAIR = Reason("good", "improved", ""), Reason("fair", "unclear", "")
BAD, WORSE = Reason("bad", "unchanged", "", rules_out=True), Reason("worse", "unclear", "", rules_out=True)


@pytest.mark.parametrize(
    ("findings", "shipped", "reason"),
    [
        ({"a": [FAIR]}, "a", FAIR),
        ({"a": [BAD]}, "a", BAD),
        ({"a": [], "b": [GOOD], "c": [FAIR, GOOD]}, "c", FAIR),
        ({"a": [], "b": [FAIR], "c": [GOOD, BAD]}, "b", FAIR),
        ({"a": [FAIR], "b": [WORSE], "c": [GOOD, BAD, WORSE]}, "a", BAD),
    ],
)
def test_the_boldest_candidate_that_is_not_ruled_out_ships(findings, shipped, reason):
    decision = select(list(findings), [Finding(name, one) for name, reasons in findings.items() for one in reasons])
    assert (decision.shipped, decision.reason) == (shipped, reason)
