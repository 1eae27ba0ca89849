import re

from examples import gan


def test_the_generator_learns_the_ring(capsys):
    gan.main()
    mean, spread, radius = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert abs(mean - radius) < 0.25
    assert spread < 0.35  # a blob with that mean radius would have 1.05
