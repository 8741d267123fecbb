import pytest

from support.server import sh


@pytest.fixture
def confined(use):
    """Runs commands, or other calls, under the workspace policy, and returns their results."""

    async def confined(*calls):
        return await use(*(sh(each) if isinstance(each, str) else each for each in calls), approval_policy="workspace")

    return confined
