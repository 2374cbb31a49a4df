"""PyTorch resumes, in one process, a distributed checkpoint that ckpt has consolidated."""


def test_training_goes_on_as_it_did_on_three_ranks(ckpt, in_torch, tmp_path):
    resumed, without_moments = in_torch("2.13", "resume_dcp.py", ckpt.path, cwd=tmp_path)
    assert resumed < 1e-6  # vector and scalar loops round differently at the ends of shards
    assert without_moments > 1e-3


def test_a_flattened_optimizer_is_training_state(ckpt, in_torch, tmp_path):
    assert in_torch("2.13", "flattened_optimizer.py", ckpt.path, cwd=tmp_path) == "run/step-1"
