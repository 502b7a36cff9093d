import pytest

pytest.register_assert_rewrite("tests.agents.comparison", "tests.agents.desk")
