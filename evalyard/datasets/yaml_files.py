"""YAML 1.2 with its core schema: `no`, `12:30` and `2024-01-02` are text."""

import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from evalyard.datasets.files import MAX_BYTES, BadData, StrPath, read_text, reading

MAX_CHARACTERS = 16 * 2**20
_BYTES_PER_VALUE = 32

# The library breaks lines at these three, as YAML 1.1 did. While it parses, they are swapped
# for noncharacters, which Unicode sets aside for such use.
_BREAKS, _STAND_INS = "\x85\u2028\u2029", "\ufdd0\ufdd1\ufdd2"
_HIDE, _RESTORE = str.maketrans(_BREAKS, _STAND_INS), str.maketrans(_STAND_INS, _BREAKS)
_NOT_IN_CORE_SCHEMA = re.compile("_|0b")


class _CoreConstructor(SafeConstructor):
    def text(self, node: Node) -> str:
        return str(self.construct_scalar(node)).translate(_RESTORE)

    def number(self, node: Node) -> Any:
        if _NOT_IN_CORE_SCHEMA.search(str(node.value)):
            return self.text(node)
        return SafeConstructor.yaml_constructors[node.tag](self, node)


def load_yaml(path: StrPath, *, encoding: str | None = None) -> Any:
    """A whole YAML 1.2 file. `path` and `encoding` are as for `load_rows`."""
    with reading(path) as file:
        return parse_yaml(read_text(file, encoding))


def parse_yaml(text: str) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise BadData(f"YAML is limited to {MAX_CHARACTERS // 2**20} MB. Use JSON Lines.")
    yaml = _parser()
    try:
        root = yaml.compose(text.translate(_HIDE))
        if root is None:
            return None
        if _expanded_size(root, {}) > MAX_BYTES:
            raise BadData(f"its aliases expand to more than {MAX_BYTES // 2**20} MB.")
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise BadData(f"not valid YAML: {cause}.", error.problem_mark.line + 1) from None
    # The library lets the built-in errors out for a bad `%YAML` line, tag or key.
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        raise BadData(f"not valid YAML: {error}") from None


def _parser() -> YAML:
    for tag in ("str", "timestamp", "value"):
        _CoreConstructor.add_constructor(f"tag:yaml.org,2002:{tag}", _CoreConstructor.text)
    for tag in ("int", "float"):
        _CoreConstructor.add_constructor(f"tag:yaml.org,2002:{tag}", _CoreConstructor.number)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _CoreConstructor
    return yaml


def _expanded_size(node: Node, sizes: dict[int, int]) -> int:
    """About how many bytes the node takes with each alias written out."""
    if isinstance(node, ScalarNode):
        return _BYTES_PER_VALUE + len(node.value)
    if id(node) not in sizes:
        sizes[id(node)] = MAX_BYTES  # What a node that contains itself meets.
        pairs = node.value if isinstance(node, MappingNode) else [node.value]
        inside = sum(_expanded_size(child, sizes) for pair in pairs for child in pair)
        sizes[id(node)] = _BYTES_PER_VALUE + inside
    return sizes[id(node)]
