import pytest
from matplotlib.figure import Figure


@pytest.fixture
def drawn(monkeypatch):
    """The figures that were saved, with their captions. They are not rendered, which is slow."""
    figures = []

    def keep(figure, *_, **__):
        figures.append((figure, " ".join(figure.get_supxlabel().split())))

    monkeypatch.setattr(Figure, "savefig", keep)
    return figures
