import re
from pathlib import Path

import pytest

import stallproxy

PACKAGE = Path(stallproxy.__file__).parent
LAYERS = ["config", "trail", "mock", "cli"]


def imports(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/*.py")]
    text = "".join(file.read_text("utf-8") for file in files)
    return set(re.findall(r"^\s*(?:from|import) (?:stallproxy\.)?(\w+)", text, re.MULTILINE))


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_imports_point_one_way(layer):
    assert imports(layer) and not imports(layer) & set(LAYERS[LAYERS.index(layer) + 1 :])


@pytest.mark.parametrize("layer", ["dialects", "relay"])
def test_the_core_does_no_io(layer):
    assert not imports(layer) & {
        "aiohttp",
        "asyncio",
        "socket",
        "structlog",
        "threading",
        "pathlib",
    }
