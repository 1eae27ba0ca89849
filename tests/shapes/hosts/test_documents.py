"""An open file is checked again when something that it depends on changes."""

from modkit.shapes.hosts.documents import Documents


def test_a_module_that_is_created_after_its_import_is_noticed(tmp_path):
    documents, path = Documents(), str(tmp_path / "train.py")
    documents.root = str(tmp_path)
    documents.edit(path, "from jax.numpy import ones\nimport widths\nones(2) + ones(widths.N)")
    assert documents.refresh(path)
    assert not documents.refresh(path)
    assert documents[path].findings() == []
    (tmp_path / "widths.py").write_text("N = 3")
    assert documents.refresh(path)
    assert [finding.line for finding in documents[path].findings()] == [3]
