libckpt_sources += files(
  'arena.c',
  'copy.c',
  'doc.c',
  'dtype.c',
  'error.c',
  'locate.c',
  'table.c',
  'tensor.c',
  'text.c',
  'value.c',
  'value_format.c',
  'walk.c',
)
