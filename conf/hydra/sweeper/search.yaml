# Optuna, minimising the top-1 error. Needs the optuna extra.
defaults: [optuna, _self_]

direction: minimize
n_trials: 20
n_jobs: 1
max_failure_rate: 1.0  # a trial that diverges says something about the space, and ends no search
