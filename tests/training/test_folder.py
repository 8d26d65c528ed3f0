from alexnet.run_dirs import default_run_dir


def test_runs_that_one_process_starts_in_a_row_get_their_own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(5):
        default_run_dir().mkdir(parents=True, exist_ok=True)
    assert len(list(tmp_path.glob("runs/*"))) == 5
