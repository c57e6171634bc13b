import pytest

from farm.config.farm_file import read_farm_config
from farm.errors import BadInput

PLAIN = '[devices.ARM]\noptional = true\n[libraries.mylib]\nrepository = "../origin"\nbranches = "main"\n'
COMPARISON = f"{PLAIN}[[libraries.mylib.comparisons]]\n"


def read(folder, content):
    (folder / "farm.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_farm_config(folder / "farm.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path, encoding):
    config = read(tmp_path, PLAIN.replace("\n", "\r\n").encode(encoding))
    assert config == read(tmp_path, PLAIN)
    assert (config.devices["arm"].optional, config.libraries["mylib"].repository) == (True, f"{tmp_path}/../origin")


@pytest.mark.parametrize(
    ("text", "is_private"),
    [
        ("", True),
        ('address = "::1"', True),
        ('address = "0.0.0.0"', False),
        ('url = "https://farm.example.org"', False),
    ],
)
def test_only_a_farm_that_nobody_else_can_reach_is_read_without_a_token(tmp_path, text, is_private):
    assert read(tmp_path, text).is_private_to_this_machine == is_private


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot = 1", "unknown key 'prot'. Did you mean 'port'?"),
        ('public = "yes"', "public = 'yes': expected true or false"),
        ("[libraries.mylib]", "libraries: mylib: repository: this key is required"),
        ('folder = "x"', "unknown key 'folder'"),
        (f"{PLAIN}backlog = true", "libraries: mylib: backlog = True: expected a whole number from 1 to 10,000"),
        ("private_key = hunter2", "not valid TOML"),
        ("[[libraries]]", "expected a table"),
        ('[libraries."../x"]\nrepository = "r"', "expected up to 60 letters"),
        (f'{PLAIN}devices = ["tpu"]', "names the device 'tpu', but the devices are arm"),
        (f'{PLAIN}config = "absent.toml"', "cannot read"),
        (f"{COMPARISON}toolchain = 'next'", "hours: this key is required"),
        (f"{COMPARISON}toolchain = 'default'\nhours = 1", "toolchain and base_toolchain must differ"),
        (f"{COMPARISON}toolchain = '../x'\nhours = 1", "expected up to 40 lower-case letters"),
        (f"{COMPARISON}toolchain = 'next'\nhours = 1\njobs = 'speed'", "accuracy"),
        (f"{COMPARISON}toolchain = 'next'\nhour = 1", "Did you mean 'hours'"),
        ('tls_key = "farm.toml"', "go together"),
        ('broker = "redis://:hunter2@host', "not valid TOML"),
        ('broker = ["redis://:hunter2@host"]', "broker: expected a string"),
    ],
)
def test_a_mistake_is_named_and_no_password_is(tmp_path, text, message):
    with pytest.raises(BadInput) as error:
        read(tmp_path, text)
    assert message in str(error.value)
    assert "hunter2" not in str(error.value)
