import ast
import re
from pathlib import Path

import pytest

import stallproxy
from stallproxy.dialects import DIALECTS

PACKAGE = Path(stallproxy.__file__).parent
LAYERS = ["config", "dialects", "relay", "trail", "upstream", "server", "mock", "cli"]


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


def test_the_relay_reads_no_settings_and_names_no_dialect():
    text = "".join(file.read_text("utf-8") for file in PACKAGE.glob("relay/*.py"))
    names = ["Settings", *(dialect.__name__ for dialect in DIALECTS)]
    assert not re.findall(rf"\b({'|'.join(names)})\b", text)


def test_no_private_name_of_another_object_is_used():
    """This keeps out aiohttp's underscored names, which move in its patch releases."""
    allowed = r"(self|cls)\.\w+|.*\._(replace|fields)"
    for file in PACKAGE.rglob("*.py"):
        tree = ast.parse(file.read_text("utf-8"))
        used = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
        private = [ast.unparse(node) for node in used if re.match(r"_[a-zA-Z]", node.attr)]
        assert not [name for name in private if not re.fullmatch(allowed, name)]
