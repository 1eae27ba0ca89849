"""The fine-tuning example, on the published weights."""

import runpy
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from examples import resnet


def test_the_head_learns_and_the_backbone_is_untouched(tmp_path, monkeypatch, capsys):
    examples = Path(resnet.__file__).parent
    monkeypatch.syspath_prepend(examples)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(examples / "finetune.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1][:-1]) > 90

    published = load_file(hf_hub_download(resnet.CHECKPOINT, "model.safetensors"))
    tuned = load_file("finetuned.safetensors")
    changed = {name for name in published if not np.array_equal(published[name], tuned[name])}
    assert changed == {"fc.weight", "fc.bias"}
