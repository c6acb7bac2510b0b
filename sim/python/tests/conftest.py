import inspect

import pytest

import tidelock

pytest_plugins = ["pytester"]


@pytest.fixture
def verdict():
    """Runs a program with its bug and without. The bug must give one error, on the lines marked `# here`."""

    def run(program, kind="race"):
        source, first = inspect.getsourcelines(program)
        marked = {first + index for index, line in enumerate(source) if line.rstrip().endswith("# here")}
        with tidelock.check() as mended:
            program(False)
        assert mended.is_clean, str(mended)
        with tidelock.check() as faulty:
            program(True)
        assert [error["kind"] for error in faulty.errors] == [kind], str(faulty)
        places = faulty.errors[0]["places"][:2]
        assert {int(place["location"].rsplit(":", 1)[1]) for place in places} == marked, str(faulty)
        return faulty.errors[0]

    return run
