# The standard library's compressors, on the standard library's own sources.
version: 1
name: compression

datasets:
  python-sources:
    function: corpus.py:python_sources
    parameters:
      kilobytes: {type: integer, minimum: 1, default: 500}

problems:
  compress:
    result:
      format: {type: string, enum: [zlib, bz2, lzma]}
      compressed: bytes
    metrics:
      shrinkage: {type: number, minimum: 0}  # original size over compressed size
    evaluator: {function: round_trip.py:evaluate}

implementations:
  zlib:
    function: compressors.py:with_zlib
    parameters:
      level: {type: integer, minimum: 0, maximum: 9, grid: [6, 1]}
  bz2: {function: compressors.py:with_bz2}
  lzma: {function: compressors.py:with_lzma}

execution-policies:
  default: {run-order: paired}

experiments:
  - name: text
    problem: compress
    datasets: [python-sources]
    implementations: [zlib, bz2, lzma]
    measurement-repetitions: auto
    precision: 5%
    seed: 1
