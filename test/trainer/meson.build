test(
  'trainer',
  executable(
    'test-trainer',
    'main.c',
    'ops.c',
    'order.c',
    'passes.c',
    c_args: '-DEXPECTED_OPS="@0@"'.format(meson.current_source_dir() / 'expected/ops.pth'),
    dependencies: [trainer_dep, check_dep],
  ),
)
