from support.command import ROOT, twinrun


def test_the_page_of_operators_is_current():
    page = twinrun(program="twinrun-operator-table").stdout
    assert (ROOT / "docs/operators.md").read_text() == page, "regenerate docs/operators.md as its head says"
