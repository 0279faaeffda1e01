import re

import pytest

pytest.register_assert_rewrite("harness")

from harness import MIXTRAL, output_of, serving  # noqa: E402
from made_models import RECITE, thinking_model  # noqa: E402
from scripted import SYNTAXES, round_trip, scripted_model  # noqa: E402


@pytest.fixture(scope="session")
def server():
    with serving("-m", MIXTRAL, "--alias", "tiny", "-c", 256) as running:
        yield running


@pytest.fixture(scope="session")
def thinker(tmp_path_factory):
    with serving("-m", thinking_model(tmp_path_factory.mktemp("thinker")), *RECITE) as running:
        yield running


@pytest.fixture(scope="session", params=SYNTAXES)
def syntax(request):
    return SYNTAXES[request.param]


@pytest.fixture(scope="session")
def caller(syntax, tmp_path_factory):
    """Plays scripted.round_trip(), once in each syntax."""
    with serving("-m", scripted_model(tmp_path_factory.mktemp("caller"), syntax, round_trip(syntax))) as running:
        yield running


@pytest.fixture(scope="session")
def vulkan():
    if "\nVulkan0 " not in (listing := output_of("devices")):
        pytest.skip(re.search("no Vulkan device.*", listing)[0])
