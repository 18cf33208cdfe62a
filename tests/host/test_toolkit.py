"""Following a runtime to the toolkit and its config, through real shells."""

import json

import pytest

from agent.host.nvidia import runtime_program
from agent.host.nvidia.toolkit import ToolkitReader
from agent.model.setup import Launch

RUNTIME = "nvidia-container-runtime"


class Site:
    """A toolkit in bin/, and two configs that name their own folders: usual/ and other/."""

    def __init__(self, folder):
        self.folder, self.reader = folder, ToolkitReader()
        self.variables = {
            "PATH": f"{folder}/bin:/usr/bin:/bin",
            "XDG_CONFIG_HOME": f"{folder}/usual",
        }
        for name in ("usual", "other", "my other"):
            self.configure(f'swarm-resource = "{name}"', name)
        self.install(RUNTIME)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("HERE", str(self.folder)))
        path.chmod(0o755)

    def configure(self, text, folder="usual"):
        self.write(f"{folder}/{RUNTIME}/config.toml", text)

    def install(self, name, version="1.19.0"):
        self.write(f"bin/{name}", f"#!/bin/sh\necho NVIDIA Container Runtime version {version}\n")

    def read(self, program=RUNTIME):
        return self.reader.read(program, Launch("dockerd", "", environment=dict(self.variables)))


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


WRAPPERS = {
    f'# For the NVIDIA Container Runtime\nexec {RUNTIME} "$@"': "usual",
    f'echo hello; exec nice -n 1 HERE/bin/{RUNTIME} --debug "$@"': "usual",
    f'export XDG_CONFIG_HOME=HERE/other\nexec "$(dirname "$0")/{RUNTIME}" "$@"': "other",
    f'exec env XDG_CONFIG_HOME=HERE/other {RUNTIME} "$@"': "other",
    f'XDG_CONFIG_HOME="HERE/my other" exec {RUNTIME} "$@"': "my other",
    f'. HERE/variables\nexec {RUNTIME} "$@"': "other",
    'exec inner "$@"': "other",
    # As the GPU Operator writes it, up to toolkit 1.17 and from 1.18.
    f'if false; then exec runc "$@"; fi\nPATH=HERE/bin:$PATH \\\nXDG_CONFIG_HOME=HERE/other \\\n'
    f'\t{RUNTIME} \\\n\t\t"$@"': "other",
    f'NVIDIA_CTK_CONFIG_FILE_PATH=HERE/other/{RUNTIME}/config.toml \\\n{RUNTIME} "$@"': "other",
}


@pytest.mark.parametrize("shell", ["/bin/sh", " /bin/bash -e", "/usr/bin/env bash"])
@pytest.mark.parametrize(("code", "config"), WRAPPERS.items())
def test_a_shell_wrapper_is_followed(site, shell, code, config):
    site.write("variables", "export XDG_CONFIG_HOME=HERE/other\n")
    site.write("bin/inner", f'#!/bin/sh\nXDG_CONFIG_HOME=HERE/other exec {RUNTIME} "$@"\n')
    site.write("bin/wrapper", f"#!{shell}\n{code}\n")
    found = site.read("wrapper")
    assert (found.version, found.swarm_resource, found.lost_at) == ("1.19.0", (config,), "")


@pytest.mark.parametrize(
    "drop", ["unset XDG_CONFIG_HOME; exec", "env -u XDG_CONFIG_HOME", "env -i"]
)
def test_a_wrapper_can_take_a_variable_away(site, drop):
    site.write("bin/wrapper", f'#!/bin/sh\n{drop} HERE/bin/{RUNTIME} "$@"\n')
    assert site.read("wrapper").config_file == f"/etc/{RUNTIME}/config.toml"


@pytest.mark.parametrize(
    "script",
    [
        f'#!/usr/bin/perl\n# NVIDIA Container Runtime\nexec "{RUNTIME}", @ARGV',
        f'#!/bin/sh\nset +x\nexec {RUNTIME} "$@"',
        f'#!/bin/sh\n[ "$1" = --version ] || export XDG_CONFIG_HOME=/x\nexec {RUNTIME} "$@"',
        '#!/bin/sh\nexec echo runc "$@"',
    ],
)
def test_what_cannot_be_followed_is_not_guessed(site, script):
    site.write("bin/wrapper", script)
    found = site.read("wrapper")
    assert (found.lost_at, found.version) == (f"{site.folder}/bin/wrapper", None)
    assert found.answers == ("runc" not in script)


@pytest.mark.parametrize(("version", "config"), [("1.17.9", "usual"), ("1.18.0", "other")])
def test_the_variable_that_names_the_file_counts_from_1_18(site, version, config):
    site.install(RUNTIME, version)
    site.variables["NVIDIA_CTK_CONFIG_FILE_PATH"] = f"{site.folder}/other/{RUNTIME}/config.toml"
    assert site.read().swarm_resource == (config,)


@pytest.mark.parametrize(("suffix", "mode"), [(".legacy", "legacy"), (".cdi.real", "cdi")])
def test_a_suffix_fixes_the_mode_even_behind_a_link(site, suffix, mode):
    site.install(RUNTIME + suffix)
    (site.folder / "bin/link").symlink_to(RUNTIME + suffix)
    assert site.read("link").mode == mode


def test_cdi_names_come_from_the_specs_of_the_configured_kind_and_folders(site):
    site.configure(f'[{RUNTIME}]\nmode = "cdi"\nmodes.cdi.spec-dirs = ["HERE/a", "HERE/b"]')
    assert (site.read().cdi.file, site.read().cdi.names) == (f"{site.folder}/a/nvidia.yaml", ())
    site.write("a/gpus.yaml", "kind: nvidia.com/gpu\ndevices: [{name: 0}]")
    site.write("b/gpus.json", json.dumps({"kind": "nvidia.com/gpu", "devices": [{"name": "x"}]}))
    site.write("b/other.yaml", "kind: amd.com/gpu\ndevices: [{name: y}]")
    site.write("b/broken.yaml", "[" * 5000)
    assert (site.read().cdi.file, site.read().cdi.names) == (
        f"{site.folder}/b/gpus.json",
        ("0", "x"),
    )
    site.write("b/gpus.json", " " * 2**21)
    assert site.read().cdi.names is None


def test_it_is_read_again_only_when_a_file_changes(site, monkeypatch):
    follow, asked = runtime_program.follow, []
    monkeypatch.setattr(runtime_program, "follow", lambda *a: asked.append(a) or follow(*a))
    assert not site.read("wrapper").installed
    site.write("bin/wrapper", f'#!/bin/sh\nexec {RUNTIME} "$@"')
    assert [site.read("wrapper").version for _ in range(3)] == ["1.19.0"] * 3
    assert len(asked) == 2
    site.install(RUNTIME, "1.20.10")
    assert site.read("wrapper").version == "1.20.10"
    site.configure("not toml")
    assert site.read("wrapper").unparsable.place.line == 1
