libckpt_sources += files(
  'derive.c',
  'elements.c',
  'numbers.c',
  'scan.c',
  'sparse.c',
  'stats.c',
  'verify.c',
)
