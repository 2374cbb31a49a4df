"""The real libraries read what `ckpt convert` writes, and its casts are PyTorch's."""

from fixtures import catalog


def assert_all_hold(results):
    assert results and [name for name, holds in results.items() if not holds] == []


def test_casts_equal_pytorch_bit_for_bit(ckpt, in_torch, tmp_path):
    results = in_torch("2.13", "casts.py", ckpt.path, cwd=tmp_path)
    assert_all_hold(results["forms"])
    assert_all_hold(
        {
            f"{source} to {target}": count == 0
            for target, counts in results["differing"].items()
            for source, count in counts.items()
        }
    )


def test_pytorch_safetensors_and_numpy_read_our_files(ckpt, in_torch, tmp_path):
    assert_all_hold(in_torch("2.13", "converted_for_torch.py", ckpt.path, cwd=tmp_path))


def test_flax_and_numpy_read_our_files(ckpt, in_torch, tmp_path):
    source = catalog.FILES / "adamw-2.13.pt"
    assert_all_hold(in_torch("flax", "converted_for_flax.py", ckpt.path, source, cwd=tmp_path))


def test_transformers_loads_a_cast_and_resharded_model(ckpt, in_torch, tmp_path):
    results = in_torch("2.13", "converted_for_transformers.py", ckpt.path, cwd=tmp_path)
    assert results
    for label, result in results.items():
        assert (label, result["complaints"], result["same_logits"]) == (label, [], True)
        assert (result["shards"] > 2) == (label != "one file")


def test_ties_come_back_from_what_save_model_records(ckpt, in_torch, tmp_path):
    assert_all_hold(in_torch("2.13", "ties_in_metadata.py", ckpt.path, cwd=tmp_path))


def test_an_nnx_optimizer_is_not_part_of_the_weights(ckpt, in_torch, tmp_path):
    assert_all_hold(in_torch("flax", "nnx_state.py", ckpt.path, cwd=tmp_path))


def test_jax_arrays_arrive_or_are_refused(ckpt, in_torch, tmp_path):
    assert_all_hold(in_torch("flax", "jax_arrays.py", ckpt.path, cwd=tmp_path))


def test_an_average_finds_its_weights_through_their_wrappers(ckpt, in_torch, tmp_path):
    assert_all_hold(in_torch("2.13", "wrapped_average.py", ckpt.path, cwd=tmp_path))
