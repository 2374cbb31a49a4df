libckpt_sources += files(
  'arena.c',
  'error.c',
  'json.c',
  'mishap.c',
  'names.c',
  'table.c',
  'text.c',
  'typo.c',
)
