project(
  'ckpt',
  version: '0.1.0',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'],
)

if host_machine.system() != 'linux'
  error('ckpt runs on Linux only. On Windows use WSL, and on macOS a Linux container.')
endif
if not add_languages('c', native: false, required: false)
  error(
    'no C compiler was found. Install GCC or Clang, and the libraries in docs/install.md.\n'
    + '  On Debian or Ubuntu: sudo apt-get install build-essential pkg-config libcjson-dev'
    + ' libisal-dev libmsgpack-dev nettle-dev libutf8proc-dev zlib1g-dev'
    + (get_option('trainer') == 'false' ? '' : ' libdnnl-dev libjpeg-dev libpng-dev'),
  )
endif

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

# The instruction sets for which marked loops are compiled, of which the loader picks one. It does so
# before a sanitizer has started, which only GCC's ASan and UBSan survive.
is_clang = cc.get_id() == 'clang'
sanitizers = get_option('b_sanitize')
if (
  host_machine.cpu_family() == 'x86_64'
  and cc.has_function_attribute('ifunc')
  and (is_clang ? sanitizers == 'none' and cc.version().version_compare('>=14') : not sanitizers.contains('thread'))
)
  knows_levels = cc.version().version_compare(is_clang ? '>=19' : '>=12')
  clones = knows_levels ? '"arch=x86-64-v4","arch=x86-64-v3"' : '"avx512f","fma"'
  add_project_arguments('-DVECTOR_CLONES=@0@,"default"'.format(clones), language: 'c')
endif

if is_clang
  # `omp simd` is a hint. Clang follows it for no loop that calls libm or seeks a float's maximum.
  add_project_arguments('-Wno-pass-failed', language: 'c')
endif

subdir('packaging/dependencies')

subdir('libckpt')
subdir('cmdline')
subdir('tools')
subdir('bench')
executable('example-ranges', 'examples/ranges.c', dependencies: libckpt_dep)
executable('example-resume', 'examples/resume.c', dependencies: libckpt_dep)
if with_trainer
  subdir('trainer')
  subdir('gpu')
endif
subdir('packaging')
if check_dep.found()
  subdir('test')
endif
