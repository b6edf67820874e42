import pytest


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    """So that every run compiles its kernels, and leaves none behind."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWEAVE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
