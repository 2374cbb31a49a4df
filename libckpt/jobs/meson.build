libckpt_sources += files(
  'align.c',
  'convert.c',
  'convert_average.c',
  'convert_fit.c',
  'convert_select.c',
  'convert_tensors.c',
  'diff.c',
  'diff_summary.c',
  'outline.c',
)
