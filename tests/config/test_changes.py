import os
from pathlib import Path

import pytest
import trustme


@pytest.fixture
def loaded(project):
    project.write("secret", "the-first-one").write("ca.pem", trustme.CA().cert_pem.bytes())
    project.gateway("keys: {a: {secret: '${file:secret}'}}")
    return project.write("tools/a.yaml", "service: a\nbase_url: https://a\ntls: {ca: ../ca.pem}\ntools: {}").load()


@pytest.mark.parametrize("name", ["gateway.yaml", "tools/a.yaml", "tools/new.yml", "secret", "ca.pem", ".env"])
def test_an_edit_is_noticed(project, loaded, name):
    assert not loaded.changed()
    project.write(name, "something else")
    assert loaded.changed()


def test_so_is_a_removal(loaded):
    Path("tools/a.yaml").unlink()
    assert loaded.changed()


def test_so_is_an_edit_that_keeps_size_and_time(project, loaded):
    before = Path("secret").stat()
    project.write("secret", "the-other-one")
    os.utime("secret", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert loaded.changed()


def test_a_touch_and_an_editors_scratch_file_are_no_change(project, loaded):
    Path("gateway.yaml").touch()
    project.write("tools/.a.yaml.swp", "scratch")
    assert not loaded.changed()


def test_an_error_knows_when_its_cause_may_be_gone(project):
    error = project.gateway("keys: {a: {secret: '${file:secret}'}}").error()
    assert not error.changed()
    project.write("secret", "now-it-is-there")
    assert error.changed()
