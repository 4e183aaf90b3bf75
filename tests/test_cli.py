import re

from pgmcore.cli import main


def test_the_demo_finds_something_with_each_kind_of_model(capsys):
    assert main(["demo"]) == 0
    text = capsys.readouterr().out

    def figure(pattern):
        return float(re.search(pattern, text)[1])

    assert figure(r"species: ([\d.]+)") > 0.85
    assert figure(r"others: ([\d.]+)%") > 85
    assert figure(r"a state lasts (\d+)") > 5
    assert figure(r"([\d.]+)% after") < 0.8 * figure(r"([\d.]+)% before")


def test_config(capsys):
    assert main(["config"]) == 0
    assert "kernels:" in capsys.readouterr().out
