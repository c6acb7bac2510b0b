"""`pytest --tidelock`"""

from collections.abc import Generator
from contextlib import ExitStack

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tidelock")
    group.addoption(
        "--tidelock", action="store_true", help="pretend to have CUDA, and fail tests that have races"
    )
    group.addoption(
        "--tidelock-devices", type=int, default=2, metavar="N", help="how many devices to pretend"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Modules decide what to skip as they are imported, and `conftest.py` is the first of them."""
    options = early_config.known_args_namespace
    if options.tidelock:
        from .session import Session

        stack = ExitStack()
        early_config.add_cleanup(stack.close)
        try:
            stack.enter_context(Session.get().on(options.tidelock_devices))
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None
        early_config.pluginmanager.register(_Checks())


class _Checks:
    """Work that a fixture leaves in flight counts towards the test, so the devices are waited for only after it."""

    @staticmethod
    def _checked(item: pytest.Item, settles: bool) -> Generator[None, None, None]:
        from .session import Session

        with Session.get().section(item.name, judges_waits=False, settles=settles) as report:
            yield
        if report.errors or report._on("unsupported"):
            pytest.fail(str(report), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        yield from self._checked(item, settles=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        yield from self._checked(item, settles=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        yield from self._checked(item, settles=True)
