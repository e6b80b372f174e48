"""Cross-validation around a grid search, with both levels in parallel on one pool's workers.

Each of the five outer folds is a task, and its grid search a fan-out of 27 fits. A fold that waits
for its fits runs those that are still queued, so the pool needs no process beyond its size.

    python nested_search.py         # on the daemon
    python nested_search.py loky    # on joblib's own processes, for the same scores
"""

import sys

from joblib import parallel_config
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from metewand_daemon import register_joblib

if __name__ == "__main__":
    register_joblib()
    grid = {"svc__C": [0.1, 1, 10], "svc__gamma": [0.001, 0.01, 0.1]}
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=3, n_jobs=-1)
    with parallel_config(backend=sys.argv[1] if len(sys.argv) > 1 else "metewand"):
        scores = cross_val_score(search, *load_wine(return_X_y=True), cv=5, n_jobs=-1)
    print(*scores)
