"""Sizes that come from options, the environment and config files."""

import json

import pytest

from modkit.shapes import SizesError, check_module
from tests.shapes.checking import HEADER, expect

FILES = {
    "json": ('{"model": {\n"width": 12}}\n', "json.load(open('config.json'))['model']['width']"),
    "yaml": ("model:\n  width: 12\n", "yaml.safe_load(open('config.yaml'))['model']['width']"),
    "toml": ("[model]\nwidth = 12\n", "tomllib.load(open('config.toml', 'rb'))['model']['width']"),
    "ini": ("[model]\nwidth = 12\n", "ini.getint('model', 'width')"),
}
SAVED = {
    "plain": str.encode,
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "Windows line ends": lambda text: text.replace("\n", "\r\n").encode(),
}


def report_on(folder, expression, **options):
    imports = "import configparser, json, tomllib, yaml, transformers, huggingface_hub as hub\n"
    ini = "ini = configparser.ConfigParser()\nini.read('config.ini')\n"
    path = folder / "subject.py"
    path.write_text(f"{HEADER}{imports}{ini}mk.reveal_shape(jnp.ones(({expression},)))\n")
    return check_module("subject", {"subject": str(path)}.get, **options)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("kind", FILES)
def test_a_config_file_gives_sizes_however_it_was_saved(tmp_path, kind, saved):
    text, expression = FILES[kind]
    (tmp_path / f"config.{kind}").write_bytes(SAVED[saved](text))
    report = report_on(tmp_path, expression)
    assert report.findings[0].message == "Revealed shape is (12,) float32"
    assert str(tmp_path / f"config.{kind}") in report.files


@pytest.mark.parametrize("kind", ["json", "yaml", "toml"])
def test_a_config_file_that_cannot_be_parsed_leaves_symbols_and_a_note(tmp_path, kind):
    (tmp_path / f"config.{kind}").write_text("{[")
    report = report_on(tmp_path, FILES[kind][1])
    assert report.findings[0].message == "Revealed shape is (model.width,) float32"
    assert "cannot be read" in report.notes[0].text


def test_a_key_that_is_missing_ends_the_check_with_a_note(tmp_path):
    (tmp_path / "config.json").write_text('{"model": {}}')
    (note,) = report_on(tmp_path, FILES["json"][1]).notes
    assert note.text.endswith("['width'] is checked, since it raises KeyError")


def test_a_file_of_sizes_fills_in_a_config_that_is_not_there(tmp_path):
    sizes = tmp_path / "sizes.json"
    with pytest.raises(SizesError, match=r"sizes\.json"):
        report_on(tmp_path, "1", sizes=str(sizes))
    sizes.write_text(json.dumps({"width": 7}))
    report = report_on(tmp_path, FILES["json"][1], sizes=str(sizes))
    assert report.findings[0].message == "Revealed shape is (7,) float32"


def test_options_take_their_defaults_and_a_flag_is_tried_both_ways():
    expect("""
        import argparse
        shared = argparse.ArgumentParser(add_help=False)
        shared.add_argument("--width", type=int, default=6)
        parser = argparse.ArgumentParser(parents=[shared])
        parser.add_argument("--depth", type=int, required=True)
        parser.add_argument("--twice", action="store_true")
        args = parser.parse_args()
        mk.reveal_shape(jnp.ones((args.width, args.depth)))  # reveal: (6, depth)
        if args.twice:
            nn.Linear(args.width, 2)(jnp.ones(2 * args.width))  # shape: takes 6 features, got 12
    """)


def test_click_passes_options_as_keywords():
    expect("""
        import click
        @click.command()
        @click.option("--widths", type=(int, int), default=(6, 10))
        def train(**options):
            mk.reveal_shape(jnp.ones(options["widths"]))  # reveal: (6, 10)
        train()
    """)


def test_a_subclass_of_dict_keeps_its_items():
    expect("""
        class Config(dict):
            __getattr__ = dict.__getitem__
        config = Config({"width": 3}, depth=4)
        assert isinstance(config, dict)
        mk.reveal_shape(jnp.ones((config.width, dict(**config)["depth"])))  # reveal: (3, 4)
    """)


def test_an_imported_global_is_as_its_modules_top_level_leaves_it():
    expect(
        """
        from settings import BUILDERS, SIZES, WIDTH
        mk.reveal_shape(jnp.ones((WIDTH, SIZES["wide"], BUILDERS["small"]())))  # reveal: (8, 6, 5)
        """,
        settings="""
        import os
        WIDTH = 64 if os.environ.get("LARGE") else 4
        WIDTH *= 2
        SIZES = {"narrow": 3}
        SIZES.update(wide=2 * SIZES["narrow"])
        BUILDERS = {}
        def register(function):
            BUILDERS[function.__name__] = function
            return function
        @register
        def small():
            return 5
        """,
    )


def test_a_dataclasss_defaults_refute_what_a_model_takes_for_granted():
    expect("""
        @dataclass
        class Config:
            width: int = 48
            heads: int = 4
            head_width: int = 12
        class Heads(mk.Module):
            def __init__(self, config: Config):
                self.split = nn.Linear(config.width, config.heads * config.head_width)
                self.out = nn.Linear(config.width, 2)
                self.one = nn.Linear(config.width, config.width // config.heads)
            def forward(self, x):
                return self.out(self.split(x))
            def first(self, x):
                return self.out(self.one(x))  # shape-assumes: width//heads
    """)


@pytest.mark.parametrize(
    "expression",
    [
        "json.load(open(hub.hf_hub_download('team/net', 'config.json')))['width']",
        "json.load(open(hub.snapshot_download(repo_id='team/net') + '/config.json'))['width']",
        "transformers.AutoConfig.from_pretrained('team/net').width",
    ],
)
def test_a_config_on_the_hub_is_read_once_it_is_in_the_cache(tmp_path, monkeypatch, expression):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    before = report_on(tmp_path, expression)
    assert before.findings[0].message == "Revealed shape is (width,) float32"
    assert "snapshot" in expression or "has not been downloaded" in before.notes[0].text

    repository = tmp_path / "models--team--net"
    for name, text in {"refs/main": "abc", "snapshots/abc/config.json": '{"width": 12}'}.items():
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text(text)
    assert str(repository / "refs/main") in before.files
    assert report_on(tmp_path, expression).findings[0].message == "Revealed shape is (12,) float32"


@pytest.mark.parametrize(
    ("kind", "options", "shape"),
    [
        ("ViT", {"size": {"height": 6, "width": 8}}, "(2, 3, 6, 8)"),
        ("CLIP", {"size": 9, "do_center_crop": True, "crop_size": 7}, "(2, 3, 7, 7)"),
        ("CLIP", {"size": 9, "do_center_crop": False}, "unknown"),  # 9 is the shortest edge
        ("Detr", {"size": {"height": 6, "width": 8}}, "unknown"),  # it pads
    ],
)
def test_an_image_processor_gives_the_size_in_its_file(tmp_path, kind, options, shape):
    values = {"image_processor_type": f"{kind}ImageProcessor", "do_resize": True} | options
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(values))
    expect(f"""
        from transformers import AutoImageProcessor
        process = AutoImageProcessor.from_pretrained({str(tmp_path)!r})
        batch = process(images=[np.zeros((10, 12, 3))] * 2, return_tensors="np")
        mk.reveal_shape(batch.pixel_values)  # reveal: {shape}
    """)


def test_a_hub_file_that_is_not_read_as_a_config_gets_no_note(tmp_path):
    assert report_on(tmp_path, "len(hub.hf_hub_download('team/net', 'tokenizer.json'))").notes == ()
