import re

from examples import diffusion


def test_the_average_model_samples_the_ring(capsys):
    diffusion.main()
    mean, spread, radius = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert abs(mean - radius) < 0.1
    assert spread < 0.25  # a blob with that mean radius would have 1.05
