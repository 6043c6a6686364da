import pytest
from support.browser import served

from kernelwatch.errors import UserError
from kernelwatch.site import explorer_scripts


@pytest.mark.parametrize(("content", "cause"), [(b"other", "wrong checksum"), (None, "404")])
def test_a_wrong_or_missing_archive_leaves_nothing(cache, tmp_path, monkeypatch, content, cause):
    archive = tmp_path / "registry/jquery/-/jquery-3.3.1.tgz"
    archive.parent.mkdir(parents=True)
    if content:
        archive.write_bytes(content)
    with served(tmp_path / "registry") as address:
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(UserError, match=cause):
            explorer_scripts.fetch()
    assert not explorer_scripts.folder().exists()
