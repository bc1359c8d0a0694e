import os
import signal

import numpy as np
import pytest

from distmv.model_selection import GridSearchCV
from distmv.nonparametric import KCCA
from tests.processes import python
from tests.samples import curved_views

VIEWS = curved_views(400, n_views=3)
SCORED = []


def dying_score(model, views):
    SCORED.append(1)
    if len(SCORED) == 12 and os.environ.get("DIE"):
        os.kill(os.getpid(), signal.SIGKILL)
    return model.score(views)


def search(path):
    grid = {"gamma": [0.1, 0.2, 0.3, 0.4]}
    found = GridSearchCV(KCCA(kernel="rbf"), grid, scoring=dying_score).fit(VIEWS, checkpoint=path)
    return found.cv_results_["mean_test_score"]


@pytest.mark.slow
def test_killed_search_resumes(tmp_path):
    script = f"import sys; from {__name__} import search; search(sys.argv[1])"
    assert (
        python("-c", script, tmp_path, env=os.environ | {"DIE": "1"}).returncode == -signal.SIGKILL
    )
    resumed = search(tmp_path)
    assert len(SCORED) == 20 - 8
    np.testing.assert_allclose(resumed, search(None))
