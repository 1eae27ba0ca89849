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


def test_an_early_stop_and_a_broken_config_file_are_notes(tmp_path):
    documents, path = Documents(), str(tmp_path / "train.py")
    (tmp_path / "sizes.json").write_text("{")
    documents.edit(path, "import jax, json\njson.load(open('sizes.json'))\n{}['a']")
    documents.refresh(path)
    config, stop = documents[path].findings()
    assert (config.line, config.severity, stop.line, stop.severity) == (1, "note", 3, "note")
    assert "sizes.json:1: " in config.message
