import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from ferrum.cli.main import main
from tests.support import PROJECT, require_program, write_files

BUF = Path(sys.executable).with_name("buf")


def export(*arguments):
    return CliRunner().invoke(main, ["proto", "export", *map(str, arguments)])


def protos(folder):
    return sorted(path.relative_to(folder) for path in folder.rglob("*.proto"))


@pytest.mark.long
def test_the_export_compiles_alone_and_has_the_package_options(tmp_path):
    assert export(tmp_path).exit_code == 0
    again = export(tmp_path, "--go-module=example.org/app/gen", "--java-package=org.example")
    assert again.exit_code == 0
    assert protos(tmp_path) == protos(PROJECT / "proto")
    rules = (PROJECT / "buf.yaml").read_text().replace("path: proto", "path: .")
    (tmp_path / "buf.yaml").write_text(rules.replace("[proto/", "["))
    subprocess.run([BUF, "lint"], cwd=tmp_path, check=True)
    image = subprocess.check_output([BUF, "build", "--output=-"], cwd=tmp_path)
    options = {file.name: file.options for file in FileDescriptorSet.FromString(image).file}
    testing = options["ferrum/api/coding/v1/testing.proto"]
    assert testing.go_package == "example.org/app/gen/ferrum/api/coding/v1;codingv1"
    assert all(options[str(name)].go_package for name in protos(tmp_path))

    protoc = [require_program("protoc"), "--proto_path=.", "--java_out=.", *protos(tmp_path)]
    subprocess.run(protoc, cwd=tmp_path, check=True)
    java = {path.stem for path in (tmp_path / "org/example/coding/v1").glob("*.java")}
    assert {"CodingProto", "ReadFileRequest", "RunTestsResponse"} <= java


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["."], "runner.proto isn't from an export"),
        (["file"], "is a file"),
        (["file/below"], "can't write"),
        (["new", '--go-module=a"; b'], "such as example.com/app/gen"),
        (["new", "--java-package=my-app"], "such as com.example.ferrum"),
    ],
)
def test_a_wrong_call_changes_nothing(tmp_path, monkeypatch, arguments, message):
    files = {"ferrum/api/runner/v1/runner.proto": "mine", "file": "mine"}
    write_files(tmp_path, files)
    monkeypatch.chdir(tmp_path)
    done = export(*arguments)
    assert (done.exit_code, message in done.output) == (2, True), done.output
    assert [p.read_text() for p in tmp_path.rglob("*") if p.is_file()] == ["mine", "mine"]


def test_the_check_for_breaking_changes_can_fail(tmp_path):
    shutil.copytree(PROJECT / "proto", tmp_path / "proto")
    shutil.copy(PROJECT / "buf.yaml", tmp_path)
    script = (PROJECT / "scripts/check").read_text().splitlines()
    (arguments,) = [line.split()[1:] for line in script if line.startswith("buf breaking")]
    runner = tmp_path / "proto/ferrum/api/runner/v1/runner.proto"
    runner.write_text(runner.read_text().replace("string argv = 1", "string words = 1"))
    done = subprocess.run([BUF, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0
    assert 'changed name from "argv" to "words"' in done.stdout


def test_with_json_it_lists_what_it_wrote(tmp_path):
    files = json.loads(export(tmp_path, "--json").stdout)["files"]
    assert sorted(Path(file).relative_to(tmp_path) for file in files) == protos(PROJECT / "proto")
