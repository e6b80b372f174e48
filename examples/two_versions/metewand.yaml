# Two releases of the TOML parser tomli, each in a locked environment. From this directory:
#
#     uv lock --project old && uv lock --project new
#     metewand run
version: 1
name: two-versions

environments:
  old: {kind: uv, project: old}
  new: {kind: uv, project: new}

datasets:
  lock-file:
    function: parsing.py:document
    parameters:
      packages: {type: integer, default: 2000}

problems:
  parse:
    allowed-timing-scopes: [execute_only]
    evaluator: {function: parsing.py:evaluate}

implementations:
  tomli-2.0.1: {function: parsing.py:Parse, environment: old}
  tomli-2.2.1: {function: parsing.py:Parse, environment: new}

execution-policies:
  default: {run-order: paired, timing-scope: execute_only}

experiments:
  - name: parsing
    problem: parse
    datasets: [lock-file]
    implementations: [tomli-2.0.1, tomli-2.2.1]
    measurement-repetitions: auto
