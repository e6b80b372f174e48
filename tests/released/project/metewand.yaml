version: 1
name: stored
datasets:
  numbers:
    function: work.py:generate
    parameters: {count: {type: integer, default: 50}}
problems:
  sort:
    metrics: {length: integer}
    evaluator: {function: work.py:evaluate}
implementations:
  sort: {function: work.py:sort}
  looped: {function: work.py:sort, loops: 3}
  broken: {function: work.py:broken}
  held: {function: work.py:held}
execution-policies:
  default: {run-order: randomized}
  reused: {run-order: randomized, worker-reuse: true, warmup-runs: 1}
  in-order: {run-order: sequential}
experiments:
  - {name: pair, problem: sort, datasets: [numbers], implementations: [sort, looped], execution-policy: reused, measurement-repetitions: 6}
  - {name: gate, problem: sort, datasets: [numbers], implementations: [sort], measurement-repetitions: 5}
  - {name: once, problem: sort, datasets: [numbers], implementations: [sort]}
  - {name: failing, problem: sort, datasets: [numbers], implementations: [sort, broken]}
  - {name: held, problem: sort, datasets: [numbers], implementations: [sort, held], execution-policy: in-order}
