from pathlib import Path

import pytest

from farm.config.worker_file import read
from farm.errors import BadInput
from jobs.workspaces.limits import Limit

SECURE = 'server = "https://farm.test/"\nbroker = "rediss://:secret@farm.test:6379/0"\n'
WHOLE = SECURE + 'token = "secret"\n'


def settings(folder, text, **flags):
    (folder / "worker.toml").write_text(text)
    return read(folder / "worker.toml", flags)


def test_flags_go_before_the_file_and_the_file_before_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFARM_BROKER", "redis://localhost")
    monkeypatch.setenv("KERNELFARM_TOKEN", "abc\n")
    config = settings(tmp_path, SECURE + "devices = 'arm'\ncache_gb = 2", server="http://[::1]:1", devices=[])
    assert (config.server, config.broker[:7], config.token) == ("http://[::1]:1", "rediss:", "abc")
    assert (config.devices, config.limits, config.isolation) == (("arm",), {Limit.CACHE_GB: 2}, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "token").write_bytes("abc \r\n".encode(encoding))
    text = SECURE + "token_file = 'token'\npython = 'env/python'\nsandbox = 'env -i'\n"
    (tmp_path / "worker.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    config = read(tmp_path / "worker.toml", {})
    assert (config.server, config.token, config.python) == ("https://farm.test", "abc", f"{tmp_path}/env/python")
    assert list(map(Path, config.isolation.secrets)) == [tmp_path / "worker.toml", tmp_path / "token"]


@pytest.mark.parametrize(("secure", "plain"), [("https:", "http:"), ("rediss:", "redis:")])
def test_plain_text_leaves_the_machine_only_when_allowed(tmp_path, secure, plain):
    with pytest.raises(BadInput, match=f"{plain}// would send secrets to farm.test"):
        settings(tmp_path, WHOLE.replace(secure, plain))
    assert settings(tmp_path, WHOLE.replace(secure, plain) + "allow_plain = true").token == "secret"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a server"),
        (SECURE, "needs a token"),
        (SECURE + "token_file = 'absent'", "cannot read .*absent: No such file"),
        (SECURE + "token = 'my secret'", "expected the token alone"),
        (SECURE + "token = secret", "not valid TOML"),
        (WHOLE + "token_file = 'x'", "not both"),
        (WHOLE.replace("https://", ""), "expected a URL like https://"),
        (WHOLE.replace("6379", "port"), "expected a URL like rediss://"),
        (WHOLE + "ca_file = 'worker.toml'", "no PEM certificate"),
        (WHOLE + "sandboxx = 'x'", "Did you mean 'sandbox'"),
        (WHOLE + "sandbox = ['no-such-sandbox']", "there is no program"),
        (WHOLE + "user = 'no-such-user'", "no such user"),
        (WHOLE + "fork_user = 'root'", "fork_user needs user"),
        (WHOLE + "toolchains.default = 'python3'", "stands for the `python` setting"),
        (WHOLE + "toolchains.'../next' = 'python3'", "expected up to 40 lower-case letters"),
        (WHOLE + "cache_gb = '10 GB'", "expected a number"),
        (WHOLE + "device = 'interpreter-fast'", "does not begin with interpreter"),
        (WHOLE + "[vendors.x86]\ntorch_device = 'cpu'\npython = 'x'", "vendors: x86: unknown key 'python'"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(tmp_path, text, message):
    with pytest.raises(BadInput, match=message) as error:
        settings(tmp_path, text)
    assert "secret" not in str(error.value).replace(str(tmp_path), "")
