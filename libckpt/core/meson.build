libckpt_sources += files(
  'copy.c',
  'doc.c',
  'dtype.c',
  'dtype_values.c',
  'locate.c',
  'tensor.c',
  'value.c',
  'value_format.c',
  'walk.c',
)
