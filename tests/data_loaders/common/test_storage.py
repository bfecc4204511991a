import pytest

from data_loaders.common.errors import UserError, redact
from data_loaders.common.storage import Location, check_format


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s3://key:se/cr+et@bucket/runs", "s3://bucket/runs"),
        ("at https://me:p@ss@host:5000/api failed", "at https://host:5000/api failed"),
        ("postgresql://host/db?password=x&user=me", "postgresql://host/db?password=...&user=me"),
        ("https://token@host", "https://host"),
        ("models:/name@champion", "models:/name@champion"),
        ("s3://bucket/a@b", "s3://bucket/a@b"),
    ],
)
def test_redact(text, expected):
    assert redact(text) == expected


def test_a_uri_is_shown_without_its_credentials():
    location = Location.of("s3://key:secret@bucket/runs?endpoint_override=127.0.0.1:1&region=us-east-1") / "a"
    assert str(location) == "s3://bucket/runs/a"
    assert "secret" not in repr(location)


def test_a_failed_folder_leaves_nothing_and_a_full_one_is_not_replaced(tmp_path):
    target = Location.of(tmp_path / "out")

    def fill(then):
        with target.new_folder() as folder:
            (folder / "file").write(b"kept")
            then()

    with pytest.raises(ZeroDivisionError):
        fill(lambda: 1 / 0)
    assert list(tmp_path.iterdir()) == []
    fill(lambda: None)
    with pytest.raises(UserError, match="already exists"):
        fill(lambda: None)
    assert (target / "file").read() == b"kept"


def test_a_newer_format_is_refused_by_name(tmp_path):
    with pytest.raises(UserError, match="model of format 2"):
        check_format({"kind": "model", "format": 2}, "model", 1, Location.of(tmp_path))
