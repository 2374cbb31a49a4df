test_trainer = executable(
  'test-trainer',
  'images.c',
  'api.c',
  'audition.c',
  'main.c',
  'batches.c',
  'kernels/attention.c',
  'kernels/convolutions.c',
  'kernels/harness.c',
  'kernels/openmp.c',
  'kernels/products.c',
  'kernels/rows.c',
  'ops.c',
  'order.c',
  'passes.c',
  c_args: [
    '-DEXAMPLES="@0@"'.format(meson.project_source_root() / 'examples'),
    '-DEXPECTED_OPS="@0@"'.format(meson.current_source_dir() / 'expected/ops.pth'),
  ],
  dependencies: [trainer_dep, check_dep],
)
test('trainer', test_trainer, timeout: 300)

foreach isa : host_machine.cpu_family() == 'x86_64' ? ['SSE41', 'AVX2', 'AVX512_CORE'] : []
  test(
    'kernels up to ' + isa,
    test_trainer,
    env: {'ONEDNN_MAX_CPU_ISA': isa, 'CK_RUN_CASE': 'kernels'},
    timeout: 300,
  )
endforeach
