# The main tests link the shared library, so that they can reach nothing but the public API.
shared_libckpt_dep = declare_dependency(
  include_directories: libckpt_include,
  link_with: libckpt.get_shared_lib(),
)

test(
  'libckpt',
  executable(
    'test-libckpt',
    'limits.c',
    'main.c',
    'ordering.c',
    'saving.c',
    'state.c',
    'support.c',
    'tensors.c',
    'values.c',
    'walking.c',
    c_args: '-DFIXTURES="@0@"'.format(meson.current_source_dir() / '../fixtures/files'),
    dependencies: [shared_libckpt_dep, check_dep, math_dep],
  ),
)

test(
  'linking',
  executable('test-linking', 'linking.c', dependencies: shared_libckpt_dep),
  args: meson.project_version(),
)

test(
  'exports',
  find_program('exports.sh'),
  args: [libckpt.get_shared_lib(), meson.project_source_root() / 'libckpt/include']
  + cc.cmd_array(),
)

test(
  'checksum',
  executable(
    'test-checksum',
    'checksum.c',
    dependencies: [libckpt_dep, check_dep],
    include_directories: libckpt_private_include,
  ),
)

test(
  'layers',
  find_program('layers.py'),
  args: [meson.project_source_root(), libckpt.get_static_lib()],
)
