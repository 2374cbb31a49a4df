libckpt_sources += files(
  'arena.c',
  'error.c',
  'mishap.c',
  'names.c',
  'table.c',
  'text.c',
  'typo.c',
)
