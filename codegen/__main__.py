"""Write the stubs, typed clients, tool catalogues and reference pages."""

import argparse
import sys
import tempfile
from pathlib import Path

from codegen.catalogue import catalogue
from codegen.contract import ContractError, compile_protos, server_name
from codegen.python_client import all_clients, service_client
from codegen.reference import reference
from codegen.typescript import typescript_modules

ROOT = Path(__file__).parent.parent
PROTOS = ROOT / "proto"
PYTHON = ROOT / "clients/python"
API = PYTHON / "ferrum/api"
TYPESCRIPT = ROOT / "clients/typescript/src/generated"
REFERENCE = ROOT / "docs/reference"


def generate() -> dict[Path, str]:
    """The text of every generated file."""
    protos = sorted(PROTOS.rglob("*.proto"))
    with tempfile.TemporaryDirectory() as scratch:
        contract = compile_protos([PROTOS], protos, Path(scratch), typed=True)
        files = {
            PYTHON / stub.relative_to(scratch): stub.read_text()
            for stub in Path(scratch).rglob("*.py*")
        }
    for proto in protos:
        package = PYTHON / proto.parent.relative_to(PROTOS)
        files[package / "__init__.py"] = files[package.parent / "__init__.py"] = ""
        if not any(PROTOS / service.file.name == proto for service in contract.services):
            del files[package / f"{proto.stem}_pb2_grpc.py"]
            del files[package / f"{proto.stem}_pb2_grpc.pyi"]
    for service in contract.services:
        server = server_name(service)
        files[API / server / "v1" / f"{server}_client.py"] = service_client(contract, service)
        files[API / server / "v1" / "catalogue.json"] = catalogue(contract, service)
        files[REFERENCE / f"{server}.md"] = reference(contract, service)
    files[API / "clients.py"] = all_clients(sorted(map(server_name, contract.services)))
    files[API / "__init__.py"] = '"""Messages and stubs, generated from the protos."""\n'
    files[API / "py.typed"] = ""
    files |= {TYPESCRIPT / name: text for name, text in typescript_modules(contract).items()}
    return files


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m codegen", description=__doc__)
    parser.add_argument("--check", action="store_true", help="only report files that are stale")
    arguments = parser.parse_args()
    try:
        files = generate()
    except ContractError as error:
        print(error, file=sys.stderr)
        return 1
    present = {
        path: path.read_text()
        for folder in (API, TYPESCRIPT, REFERENCE)
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    stale = sorted(path for path in {*files, *present} if files.get(path) != present.get(path))
    for path in stale:
        if arguments.check:
            print(f"{path.relative_to(ROOT)} is stale; run python -m codegen", file=sys.stderr)
        elif path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(files[path])
        else:
            path.unlink()
    return 1 if arguments.check and stale else 0


if __name__ == "__main__":
    sys.exit(main())
