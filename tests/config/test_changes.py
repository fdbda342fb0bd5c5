"""Which edits to the files count as a change."""

import os
from pathlib import Path

import pytest
import trustme

from gateway.config.loader import Loader


@pytest.fixture
def read(project):
    """Reads every file. Two results are equal if no file had to be parsed again."""
    project.write("secret", "the-first-one").write("ca.pem", trustme.CA().cert_pem.bytes())
    project.gateway("keys: {a: {secret: '${file:secret}'}, b: {secret: '${file:missing}'}}")
    project.write("tools/a.yaml", "service: a\nbase_url: https://a\ntls: {ca: ../ca.pem}\ntools: {}")
    loader = Loader(Path("gateway.yaml"))
    return lambda: (main := loader.main_file(), loader.tool_files(main))


def test_every_edit_is_noticed(project, read):
    for name in ["tools/new.yml", "secret", "missing", "ca.pem", ".env", "tools/a.yaml", "gateway.yaml"]:
        before = read()
        project.write(name, "something else")
        assert read() != before, name


def test_an_edit_that_keeps_size_and_time_is_noticed(project, read):
    before, stat = read(), Path("secret").stat()
    project.write("secret", "the-other-one")
    os.utime("secret", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert read() != before


def test_a_touch_and_an_editors_scratch_file_are_no_change(project, read):
    before = read()
    Path("gateway.yaml").touch()
    project.write("tools/.a.yaml.swp", "scratch")
    assert read() == before
