libckpt_sources = []
foreach part : ['util', 'io', 'core', 'scan', 'formats', 'state', 'plan', 'rules', 'jobs']
  subdir(part)
endforeach

libckpt_include = include_directories('include')
libckpt_private_include = include_directories('.')
libckpt_dependencies = [
  cjson_dep,
  isal_dep,
  nettle_dep,
  math_dep,
  msgpack_dep,
  threads_dep,
  utf8proc_dep,
  zlib_dep,
]

libckpt = both_libraries(
  'ckpt',
  libckpt_sources,
  c_args: [
    '-DCKPT_VERSION="@0@"'.format(meson.project_version()),
    # Lets the marked loops be vectorised, without the OpenMP runtime.
    '-fopenmp-simd',
    '-fno-trapping-math',
  ],
  dependencies: libckpt_dependencies,
  gnu_symbol_visibility: 'hidden',
  include_directories: libckpt_include,
  install: true,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  version: meson.project_version(),
)
# The private headers declare what only the project's own programs call, and may change at any time.
install_subdir(
  'include',
  exclude_directories: 'ckpt/private',
  install_dir: get_option('includedir'),
  strip_directory: true,
)
import('pkgconfig').generate(
  libckpt,
  description: 'Read, edit and write training checkpoints without running their code',
)

libckpt_dep = declare_dependency(
  dependencies: libckpt_dependencies,
  include_directories: libckpt_include,
  link_with: libckpt.get_static_lib(),
)
