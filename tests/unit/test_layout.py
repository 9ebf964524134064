from pathlib import Path


def test_the_source_root_does_not_shadow_the_standard_librarys_operator_module():
    source_root = Path(__file__).parents[2] / "operator"
    assert (source_root / "poisonpolicy").is_dir()
    assert not (source_root / "__init__.py").exists()
