"""What a result says of itself agrees with what it did."""

import pandas as pd
import pytest

import ame_sql
from tests.support import effect, invoke


def test_the_charts_mark_the_headlines_estimand(engine):
    # The groups' effects are 10 and 0. The first has 3 of the 4 treated, and half of the units.
    data = pd.DataFrame(
        {
            "id": range(8),
            "x": list("aaaabbbb"),
            "treated": [1, 1, 1, 0, 1, 0, 0, 0],
            "outcome": [10.0, 10, 10, 0, 0, 0, 0, 0],
        }
    )
    result = ame_sql.exact(engine.put("t", data), db=engine.db, covariates=["x"], estimand="ATT")
    assert list(result.effects().set_index("estimand").estimate[["ATT", "ATE"]]) == [7.5, 5]
    for kind, across in (("cate_density", "get_xdata"), ("cate_by_size", "get_ydata")):
        (line,) = (n for n in result.plot(kind).axes[0].lines if n.get_label().startswith("AT"))
        assert line.get_label().startswith("ATT 7.5")
        assert getattr(line, across)()[0] == pytest.approx(effect(result).estimate)


def test_a_ratio_is_stated_only_as_high_as_the_controls_allow(engine):
    data = pd.DataFrame(
        {"id": [1, 2, 3], "x": [1.0, 2, 4], "treated": [1, 0, 1], "outcome": [3, 1, 9]}
    )
    flags = ["--db", engine.db, "--covariates", "x", "--score", "x", "--ratio", 50]
    summary = invoke("nearest", engine.put("t", data), *flags).stdout
    assert "1:1 matching" in summary
    assert "50:1" not in summary
