"""The installed product, and the commands that the docs print."""

import re
import shutil
import site
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import typer.main
from helpers import ROOT, read_json, run
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opdiff.cli.app import app
from opdiff.zoo.config import Config, Entry, parse_config


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def succeed(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository with what a build needs. Its links are files, as Git for Windows has it."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("opdiff", "flows", "tasks"):
        shutil.copytree(
            ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for link in filter(Path.is_symlink, list((folder / "opdiff").iterdir())):
        target = link.readlink()
        link.unlink()
        link.write_text(str(target))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    commit = ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-qm", "x"]
    for command in (["init", "-q"], ["add", "."], commit):
        succeed("git", *command, cwd=folder)
    return folder


def install(folder, what):
    """Install into a new environment that borrows this one's dependencies, but not its opdiff."""
    succeed(sys.executable, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    succeed(folder / "bin/python", "-m", "pip", "install", *flags, what, cwd=folder)
    return packages


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    succeed(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.mark.long
def test_a_git_url_installs_what_the_wheel_holds_and_no_stray_module(source, wheel, tmp_path):
    packages = install(tmp_path, f"git+{source.as_uri()}")
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    assert {name.partition("/")[0] for name in held} == {"opdiff"}
    assert all((packages / name).is_file() for name in held)
    assert not (packages / "flows").exists()
    assert not (packages / "tasks").exists()


@pytest.mark.long
def test_the_documented_install_makes_an_environment_with_the_pinned_versions(source, tmp_path):
    """pip must stay offline, so the new environment borrows this one's libraries."""
    (shown,) = blocks("docs/runtimes.md", "sh")
    assert shown in blocks("README.md", "sh")
    create, add = shown.splitlines()
    clone = shutil.copytree(source, tmp_path / "clone", symlinks=True)
    succeed("sh", "-c", create, cwd=clone)
    (packages,) = clone.glob("opdiff-env/lib/*/site-packages")
    shutil.rmtree(packages / "setuptools", ignore_errors=True)
    for stale in packages.glob("setuptools-*"):
        shutil.rmtree(stale)
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    add = re.sub(r"(\S+)==\S+", lambda pin: f"{pin[1]}=={metadata.version(pin[1])}", add)
    succeed("sh", "-c", add, cwd=clone, env=offline)
    assert "opdiff" in succeed(clone / "opdiff-env/bin/opdiff", "--version", cwd=tmp_path)


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = [*project["dependencies"], *extras["openvino"], *extras["opencv"]]
    names = {canonicalize_name(Requirement(text).name) for text in declared}
    files = (path for top in ("opdiff", "flows", "tasks") for path in (ROOT / top).rglob("*.py"))
    text = "".join(path.read_text() for path in files)
    imported = set(
        re.findall(r"^ *(?:import (\w+)[\w.]*(?: as \w+)?$|from (\w+)\S* import )", text, re.M)
    )
    owners = metadata.packages_distributions()
    for module in {plain or named for plain, named in imported} - {
        "opdiff",
        *sys.stdlib_module_names,
    }:
        assert names & set(map(canonicalize_name, owners[module])), module


def test_the_readme_and_the_walkthrough_run_from_an_installed_wheel(wheel, tmp_path, prefect_api):
    packages = install(tmp_path / "venv", wheel)
    (work := tmp_path / "work").mkdir()
    env = {"PATH": f"{tmp_path / 'venv/bin'}:{run('sh', '-c', 'echo $PATH').stdout.strip()}"}
    where = succeed(
        "python", "-c", "import opdiff.flows as f; print(f.__file__)", cwd=work, env=env
    )
    assert where.startswith(str(packages))
    opening, _, usage = blocks("README.md", "sh")
    assert [line.split()[:2] for line in opening.splitlines()] == [
        ["./run", "demo"],
        ["./run", "test"],
    ]
    assert "pd_op.leaky_relu" in succeed("opdiff", "demo", cwd=work, env=env)
    assert len(list(work.glob("opdiff-demo/*/model.onnx"))) == 5
    verdicts = {
        m["name"]: m["verdict"] for m in read_json(work / "opdiff-demo/sweep.json")["models"]
    }
    assert verdicts == {
        "gelu_mlp": "mismatch",
        "leaky_detector": "mismatch",
        "mobilenet_v3": "match",
        "ring_buffer": "mismatch",
        "survival": "export_failure",
    }
    env["OPDIFF_STORE"] = str(work / "opdiff-demo/store")
    printed = ""
    for line in "".join([usage, *blocks("docs/walkthrough.md", "sh")]).splitlines():
        server = {"PREFECT_API_URL": prefect_api} if line.startswith("opdiff sweep") else {}
        done = run("sh", "-c", line, cwd=work, env=env | server)
        assert done.returncode == ("# exits 1" in line), line + done.stdout + done.stderr
        printed += done.stdout
    for shown in (*blocks("README.md", "text"), *blocks("docs/walkthrough.md", "text")):
        assert re.sub(r"[0-9]", "", shown)[:90] in re.sub(r"[0-9]", "", printed)
    succeed("python", "-c", blocks("README.md", "python")[0], cwd=work, env=env)


@pytest.mark.parametrize("page", ["README", "docs/walkthrough"])
def test_a_chinese_page_has_the_commands_of_the_english_one(page):
    def commands(name):
        found = (*blocks(name, "sh"), *blocks(name, "bat"), *blocks(name, "python"))
        return [re.sub(r" +# .*", "", block) for block in found]

    assert commands(f"{page}.zh-CN.md") == commands(f"{page}.md") != []


def test_every_flag_and_config_key_is_documented():
    commands, config = ((ROOT / "docs" / name).read_text() for name in ("commands.md", "config.md"))
    for name, command in typer.main.get_command(app).commands.items():
        assert f"opdiff {name}" in commands
        for parameter in command.params:
            flags = [f for f in (*parameter.opts, *parameter.secondary_opts) if f.startswith("--")]
            assert not flags or any(flag in commands for flag in flags)
    assert [
        key for key in (*Config.model_fields, *Entry.model_fields) if f"`{key}`" not in config
    ] == []
    assert parse_config(blocks("docs/config.md", "yaml")[0].encode(), "the example").models


def test_links_between_pages_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)]+)", page.read_text()):
            file, _, anchor = target.partition("#")
            path = page.parent / (file or page.name)
            assert path.exists(), f"{page.name}: {target}"
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else [""]
            anchors = [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]
            assert anchor in anchors, f"{page.name}: {target}"
