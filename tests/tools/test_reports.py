"""The page, the CSV and the JUnit XML, for a model whose names try to be markup and formulas."""

import csv
import html
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from support.command import refusal, twinrun
from support.faulty import faulty
from support.models import parse, random

NAMES = ["<script>document.title='hit'</script>", "=1+1", '"><img src=x onerror=alert(1)>&\x1b']
SHOWN = [*NAMES[:2], NAMES[2].replace("\x1b", "\\x1b")]
PROBE = """<script>
const steps = [...document.querySelectorAll("table")].pop();
const column = name => [...steps.rows[0].cells].findIndex(cell => cell.textContent === name);
const texts = name => [...steps.tBodies[0].rows].map(row => row.cells[column(name)].textContent);
const seen = {title: document.title, images: document.images.length, nodes: texts("nodes"),
              marks: [...document.querySelectorAll("svg")].map(plot => plot.querySelectorAll("circle, rect").length)};
for (const order of ["down", "up"]) {
  steps.rows[0].cells[column("ms")].querySelector("button").click();
  seen[order] = texts("ms").map(Number);
}
document.body.textContent = JSON.stringify(seen);
</script>"""


@pytest.fixture
def model(saved):
    made = parse("(float[8, 40] x) => (y) { a = MatMul(x, w) b = Softmax(a) y = Neg(b) }", w=random(40, 40))
    for node, name in zip(made.graph.node, NAMES, strict=True):
        node.name = name
    return saved(made)


def test_csv_holds_no_formula(model, tmp_path):
    faulty(NAMES[1], "verify", model, "--csv", tmp_path / "steps.csv", status=1)
    with (tmp_path / "steps.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["nodes"], row["verdict"]) for row in rows] == [(SHOWN[0], "ok"), ("'=1+1", "wrong"), (SHOWN[2], "ok")]


def test_junit_has_a_suite_for_each_input_set(model, tmp_path):
    faulty(NAMES[2], "verify", model, "--seeds", 2, "--junit", tmp_path / "junit.xml", status=1)
    suites = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert [suite.attrib for suite in suites] == [{"name": f"seed {n}", "tests": "2", "failures": "2"} for n in (0, 1)]
    assert SHOWN[2] in suites[0][1].find("failure").get("message")


def test_a_missing_folder_is_refused_before_the_work(model, tmp_path):
    assert "no such folder" in refusal("verify", model, "--html", tmp_path / "missing" / "page.html")


@pytest.mark.parametrize("command", ["verify", "bench"])
def test_the_page_has_one_script_and_fetches_nothing(model, tmp_path, command):
    twinrun(command, model, "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert (page.count("<script"), re.findall(r"<[^>]*(?:src|href)=", page)) == (1, [])
    assert all(name in html.unescape(page) for name in SHOWN)


@pytest.mark.slow
@pytest.mark.parametrize(("command", "marks"), [("verify", [6, 3]), ("bench", [3])])
def test_the_page_works_in_a_browser(model, tmp_path, command, marks):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    twinrun(command, model, "--html", page := tmp_path / "page.html")
    page.write_text(page.read_text() + PROBE)
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}/profile"]
    dom = subprocess.run([browser, *flags, "--dump-dom", page], capture_output=True, text=True, check=True, timeout=120)
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom.stdout, re.DOTALL)[1]))
    assert (seen["images"], seen["nodes"], seen["marks"]) == (0, SHOWN, marks)
    assert seen["title"] != "hit"
    assert seen["up"] == sorted(seen["up"]) == seen["down"][::-1]
