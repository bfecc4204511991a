import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from csan_dist import UserError
from csan_dist.training import config_files
from csan_dist.training.config_files import read_yaml


def nested_anchors(levels, width):
    lines = [f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * width)}]" for level in range(1, levels)]
    return "\n".join(["a0: &a0 [x]", *lines])


OVERSIZED = {
    "billions of values": (nested_anchors(10, 10), "5,000 keys and values"),
    "deep by aliases": (nested_anchors(30, 1), "20 deep"),
    "deep": ("a: " + "[" * 50_000, "20 deep"),
    "many keys": ("".join(f"k{key}: 1\n" for key in range(9000)), "5,000 keys and values"),
    "a long text many times": (f"a: &a {'x' * 50_000}\nb: [*a, *a]", "100,000 characters"),
    "endless": ("a: &a [*a]", "its own anchor"),
    "long": ("a: " + "x" * 200_000, "100,000 bytes"),
}


@pytest.mark.parametrize("case", OVERSIZED)
def test_oversized_yaml_is_refused_in_a_line(tmp_path, case):
    text, limit = OVERSIZED[case]
    (tmp_path / "file.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"^\S+ is too large .{{0,70}}{limit}.{{0,40}}$"):
        read_yaml(tmp_path / "file.yaml")


def size(value):
    children = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
    return 1 + sum(map(size, children))


words = st.sampled_from(["a", "b", "c"])
values = st.recursive(words, lambda inner: st.lists(inner) | st.dictionaries(words, inner), max_leaves=8)


@given(values)
def test_an_alias_is_read_and_counted_as_what_it_stands_for(tmp_path_factory, shared):
    twice = [shared, shared]
    content, file = {"one": twice, "two": twice}, tmp_path_factory.mktemp("yaml") / "file.yaml"
    file.write_text(yaml.safe_dump(content))
    assert "*id" in file.read_text()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(config_files, "MAX_VALUES", size(content))
        assert read_yaml(file) == content
        patch.setattr(config_files, "MAX_VALUES", size(content) - 1)
        with pytest.raises(UserError, match="too large"):
            read_yaml(file)
