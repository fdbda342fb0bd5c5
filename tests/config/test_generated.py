"""The generated files, and what the editors' schemas accept."""

import json
import re
from pathlib import Path

import jsonschema_rs
import pytest

from gateway.config.schemas import schema_path
from gateway.config.yaml import parse
from scripts.generate import ROOT, generated


def editor_accepts(text):
    data = parse(text.encode())
    schema = json.loads(schema_path("tools" if "service" in data else "gateway").read_text())
    return jsonschema_rs.is_valid(schema, data)


def test_generated_files_are_fresh():
    stale = [path.name for path, text in generated().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run `make generate`"


@pytest.mark.parametrize(
    "path", [*ROOT.glob("config/*.yaml"), *ROOT.glob("tools/*.yaml"), *ROOT.glob("gateway/cli/starter/*")]
)
def test_editors_accept_the_shipped_files(path):
    assert editor_accepts(path.read_text())


@pytest.mark.parametrize(
    ("text", "accepted"),
    [
        ("upstreams: {}\nstore: redis://a\nloop: {max_rounds: '${N}'}\nx-shared: 1\nlimits:", True),
        ("service: a\nheaders: {A: 1}\ntools: {t: {cache: 1s, approval: [a], limits: {calls: [1/s]}}, u: }", True),
        ("upstreams: {}\nloop: {max_round: 1}", False),
        ("upstreams: {}\nloop: {max_rounds: 0}", False),
        ("upstreams: {}\nloop: {max_rounds: many}", False),
        ("service: a\ntools: {t: {effect: delete}}", False),
    ],
)
def test_editors_know_short_forms_and_mistakes(text, accepted):
    assert editor_accepts(text) == accepted


@pytest.mark.parametrize("page", ["reference/configuration.md", "guides/getting-started.md"])
def test_the_examples_in_the_docs_load(project, page):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        assert editor_accepts(example if re.search("^(service|upstreams):", example) else project.GATEWAY + example)
        if example.startswith("service:"):
            project.gateway("").write("tools/example.yaml", example)
        elif example.startswith("upstreams:"):
            project.write("gateway.yaml", example.replace("../tools", str(Path("tools"))))
        else:
            project.gateway(example)
        project.load(offline=True)
