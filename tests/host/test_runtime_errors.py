import pytest

from agent.host.docker.runtime_errors import without_secrets


@pytest.mark.parametrize(
    ("error", "environment", "program", "left"),
    [
        ('exec: "a --key k1": stat a --key k1', {}, "a --key k1", 'exec: "a ...": stat a ...'),
        ("bad /x/nvapi-123/y", {"NVIDIA_API_KEY": "nvapi-123"}, "", "bad /x/.../y"),
        (r'bad "A=pa\"ss12"', {"A": 'pa"ss12'}, "", 'bad "A=..."'),
        ('bad "A=hunter"', {"A": "hunter"}, "", 'bad "A=..."'),
        ("version mismatch", {"MODE": "version"}, "", "version mismatch"),
        ("no GPU-123456", {"NVIDIA_VISIBLE_DEVICES": "GPU-123456"}, "", "no GPU-123456"),
    ],
)
def test_what_is_left_of_an_error(error, environment, program, left):
    assert without_secrets(error, environment, program) == left
