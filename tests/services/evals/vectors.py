import json

from tests.support import SHARED_DATA, require


def vectors(name):
    file = SHARED_DATA / "metrics" / name
    require(file.exists(), "the shared metrics data")
    return [json.loads(line) for line in file.read_text().splitlines()]
