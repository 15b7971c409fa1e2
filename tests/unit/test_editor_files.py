"""The editors' prebuilt files, and what happens without them."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from gateway.web.dashboard import editor_files
from gateway.web.dashboard.rendering import _templates
from tests.support.vyper_code import ROOT

MODULES = "gateway/web/dashboard/editor_files.py", "gateway/infra/host/bundle.py"


@pytest.fixture
def project(tmp_path):
    """Just enough of the project to build, which takes a fraction of the time."""
    settings = "pyproject.toml", ".gitignore", ".dockerignore"
    for name in (*settings, "README.md", "deploy/build_hook.py", *MODULES):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path


def build_without_npm(project):
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel"]
    built = subprocess.run(command, cwd=project, env={"PATH": ""}, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(project.glob("dist/*.whl"))) as wheel:
        return built.stdout + built.stderr, {name.rpartition("/")[2] for name in wheel.namelist()}


def test_the_wheel_has_the_files_that_git_ignores(project):
    shutil.copytree(editor_files.FOLDER, project / editor_files.FOLDER.relative_to(ROOT))
    _, names = build_without_npm(project)
    assert names >= set(editor_files.FILES)


def test_without_npm_the_wheel_is_still_built_and_pages_say_what_is_missing(project):
    output, names = build_without_npm(project)
    assert "npm is not installed" in output
    assert "editor_files.py" in names and names.isdisjoint(editor_files.FILES)
    source = '{% import "processes/diagram.html" as d with context %}{{ d.viewer("") }}'
    page = _templates.from_string(source)
    assert "tillwatch fetch-editors" in page.render(editors_version=None)


def test_a_package_with_another_checksum_is_refused(tmp_path, monkeypatch):
    npm = tmp_path / "npm"
    npm.write_text(
        f"#!/bin/sh\necho changed > {next(iter(editor_files.PACKAGES)).replace('@', '-')}.tgz\n"
    )
    npm.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(editor_files, "FOLDER", tmp_path / "files")
    with pytest.raises(editor_files.FetchError, match="pinned checksum"):
        editor_files.fetch()
    assert not editor_files.FOLDER.exists()
