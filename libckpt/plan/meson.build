libckpt_sources += files(
  'apply.c',
  'plan.c',
  'redevice.c',
  'rename.c',
  'steps.c',
)
