"""Reads what the gateway reports, as Prometheus would."""

import shutil
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families


def need(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


def promtool(*arguments, given=None):
    need("promtool")
    subprocess.run(["promtool", *arguments], input=given, text=True, check=True)


class Page:
    """The body of /metrics."""

    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def sum(self, name, **labels):
        wanted = (s for s in self.samples if s.name == f"toolway_{name}" and labels.items() <= s.labels.items())
        return sum(sample.value for sample in wanted)

    def values(self, label):
        return {sample.labels[label] for sample in self.samples if label in sample.labels}
