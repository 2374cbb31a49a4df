libckpt_sources += files(
  'plan.c',
  'redevice.c',
  'rename.c',
  'steps.c',
)
