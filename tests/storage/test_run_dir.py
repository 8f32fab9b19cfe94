import pytest

from apex_zmq import ConfigError
from apex_zmq.storage.authorship import expect_no_run
from apex_zmq.storage.run_dir import RunDirectory


@pytest.mark.parametrize("name", ["metrics.jsonl", "evaluations.jsonl"])
@pytest.mark.parametrize("whole", [b"", b"{}\n{}\n"])
@pytest.mark.parametrize("torn_bytes", [0, 5, 5_000_000])
def test_a_torn_last_line_is_cut(tmp_path, name, whole, torn_bytes):
    (tmp_path / name).write_bytes(whole + b"[" * torn_bytes)
    RunDirectory(tmp_path).tidy()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [whole]


@pytest.mark.parametrize("name", ["evaluations.jsonl", "provenance.json"])
def test_no_record_is_overwritten(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(ConfigError, match=f"would write over its {name}"):
        expect_no_run(RunDirectory(tmp_path))
