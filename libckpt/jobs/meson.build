libckpt_sources += files(
  'convert.c',
  'convert_average.c',
  'convert_fit.c',
  'convert_select.c',
  'convert_tensors.c',
)
