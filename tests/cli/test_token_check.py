from rig.agents import TOKEN, write_token


def test_config_check_refuses_a_token_file_that_others_can_read(agent, tmp_path):
    for mode, code in ((0o600, 0), (0o644, 78)):
        file = write_token(tmp_path / "token", mode=mode)
        done = agent("config", "check", cluster={"token_file": str(file)})
        assert (done.returncode, TOKEN in done.stdout + done.stderr) == (code, False)
    assert "chmod 600" in done.stderr
