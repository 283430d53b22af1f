"""The checks of the screen on Spark, in a copy of the small demo's warehouse."""

import shutil

import pandas as pd
import pytest
import yaml

import rxcohort
from rxcohort.cli import main


@pytest.mark.slow
def test_a_changed_list_redoes_the_checks_and_leaves_the_screen(simulated, tmp_path, capsys):
    shutil.copytree(simulated / "warehouse", tmp_path / "warehouse")
    source = yaml.safe_load((simulated / "conf.yaml").read_text())
    settings = {name: source[name] for name in ("embedding", "seed") if name in source}
    screen = {"drugs": ["bupropion"], "min_starts": 100, "known": "known.csv", "inject": [4]}
    settings |= {"source": source["source"] | {"path": str(simulated)}, "warehouse": "warehouse", "screen": screen}
    (conf := tmp_path / "conf.yaml").write_text(yaml.safe_dump(settings))
    (tmp_path / "known.csv").write_text("Drug;Outcome;Harm\nBupropion;seizure;yes\nunobtainium;seizure;yes\n")
    main(["screen-checks", str(conf)])
    printed, project = capsys.readouterr().out, rxcohort.open(conf)
    assert "Unknown drug" in printed and "Harms injected into random pairs" in printed
    real, injected = (project.table(name).toPandas() for name in ("screen", "screen_injected"))
    untouched = injected.query("injected_ratio == 1").reset_index()
    expected = untouched[["drug", "outcome"]].merge(real)
    pd.testing.assert_series_equal(untouched["hazard_ratio"], expected["hazard_ratio"], atol=1e-5)
    ratios = injected.pivot(index="outcome", columns="injected_ratio", values="hazard_ratio")
    assert 3.3 < (ratios[4] / ratios[1]).median() < 4.8 and injected["signal"].any()

    outcome = untouched["outcome"][0]
    (tmp_path / "known.csv").write_text(f'drug,outcome,harm\nbupropion,"{outcome}",0\n')
    main(["screen-checks", str(conf)])
    assert "Harms injected into the list's non-harms" in capsys.readouterr().out
    again = project.table("screen_injected").toPandas().sort_values("injected_ratio")
    earlier = injected[injected["outcome"] == outcome].sort_values("injected_ratio")
    assert again["hazard_ratio"].tolist() == pytest.approx(earlier["hazard_ratio"].tolist())
    stages = project.table("runs").toPandas()["stage"].value_counts()
    assert stages[["screen", "screen-checks"]].tolist() == [1, 2]
