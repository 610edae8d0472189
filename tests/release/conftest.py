from pathlib import Path

import pytest

from reciting_model import save_reciting_model


@pytest.fixture(scope="session")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return save_reciting_model(tmp_path_factory.mktemp("model"))
