import pytest

from apex_zmq import ConfigError
from apex_zmq.transport.keys import Key


def test_a_key_is_private_is_never_overwritten_and_reads_as_editors_save_it(tmp_path):
    key = Key.create(path := tmp_path / "key")
    assert path.stat().st_mode & 0o077 == 0
    with pytest.raises(ConfigError, match="File exists"):
        Key.create(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    assert vars(Key.read(path)) == vars(key) != vars(Key.create(tmp_path / "other"))


@pytest.mark.parametrize("content", [b"", b"hunter2", b"\xff\xfe", b"apex-zmq-key-1:00"])
def test_what_is_no_key_is_named_and_not_shown(tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(ConfigError, match=r"key: not a key that `apex-zmq keygen` made$"):
        Key.read(tmp_path / "key")
