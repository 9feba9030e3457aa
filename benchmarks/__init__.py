"""`make bench`. Every ratio has both of its sides measured in one run, with one BLAS thread."""

from coclick_workers.runtime.tuning import tune_process

# Every measured process, peers included, imports this package or inherits its environment.
tune_process()
