project(
  'ckpt',
  'c',
  version: '0.1.0',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  # Results must not depend on whether the compiler chose to fuse a multiply and an add.
  '-ffp-contract=off',
  '-fno-math-errno',
  '-Wno-missing-field-initializers',
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wmissing-prototypes',
  '-Wvla',
  language: 'c',
)

cjson_dep = dependency('libcjson')
isal_dep = dependency('libisal')
math_dep = cc.find_library('m')
threads_dep = dependency('threads')
utf8proc_dep = dependency('libutf8proc')
zlib_dep = dependency('zlib')
check_dep = dependency('check', required: get_option('tests'))

subdir('libckpt')
subdir('cmdline')
subdir('tools')
subdir('bench')
executable('example-resume', 'examples/resume.c', dependencies: libckpt_dep)
if get_option('trainer')
  subdir('trainer')
  subdir('gpu')
endif
if check_dep.found()
  subdir('test')
endif
