# The plug-in's sources again, built for the host against the stand-in. Nothing here is installed.

add_languages('cpp', native: false)
cxx = meson.get_compiler('cpp')
cpp_options = ['cpp_std=c++17', 'optimization=2']
cpp_args = [
  toolkit_args,
  '-ffp-contract=off',
  '-fno-exceptions',
  '-fno-math-errno',
  '-Wno-missing-field-initializers',
]
# The real library keeps the descriptors. It is linked after the stand-in, which overrides the rest.
cublaslt_dep = cc.find_library('cublasLt', dirs: toolkit_folders)

# The stand-in checks its own accesses, and its fibers jump in ways that sanitizers cannot follow.
standin = shared_library(
  'cuda-standin',
  'standin/cublaslt.cpp',
  'standin/cudnn.cpp',
  'standin/cudnn_engines.cpp',
  'standin/cudnn_graph.cpp',
  'standin/device.cpp',
  'standin/launch.cpp',
  'standin/memory.cpp',
  'standin/numbers.cpp',
  'standin/process.cpp',
  'standin/streams.cpp',
  'standin/threads.cpp',
  cpp_args: [
    cpp_args,
    '-fno-sanitize=all',
    '-DTOOLKIT_LIBRARIES="@0@"'.format(toolkit / 'lib64'),
  ],
  dependencies: [cublaslt_dep, cc.find_library('dnnl'), cc.find_library('dl'), threads_dep],
  include_directories: '../../trainer',
  link_args: '-Wl,-z,nodelete',
  override_options: cpp_options,
)

# The plug-in opens NCCL by this name, and so gets the copy that is already loaded.
nccl = []
plugin_link_args = ['-Wl,--no-undefined', '-Wl,--wrap=gpu_family_of', '-Wl,-z,nodelete']
if cxx.has_header('nccl.h', args: toolkit_args)
  nccl = shared_library(
    'nccl',
    'standin/nccl.cpp',
    cpp_args: [cpp_args, '-fno-sanitize=all'],
    dependencies: threads_dep,
    link_with: standin,
    override_options: cpp_options,
    soversion: 2,
  )
  plugin_link_args += ['-Wl,--no-as-needed', nccl.full_path()]
endif

kernel_args = [cpp_args, '-Wno-unknown-pragmas']
if get_option('b_sanitize').contains('undefined')
  kernel_args += '-fno-sanitize-recover=all'
endif
translate = generator(
  find_program('python3'),
  arguments: [
    meson.current_source_dir() / 'standin/translate.py',
    '@INPUT@',
    '@OUTPUT@',
    '@DEPFILE@',
  ] + cxx.cmd_array() + toolkit_args + [
    '-std=c++17',
    '-I' + meson.current_source_dir() / 'standin', # has the imitations of inline PTX
    '-I' + meson.project_source_root() / 'gpu',
    '-I' + meson.project_source_root() / 'trainer',
  ],
  depfile: '@BASENAME@.d',
  output: '@BASENAME@.cpp',
)

translated_kernels = []
foreach source : gpu_kernel_sources
  translated_kernels += translate.process(source)
endforeach

standin_plugin = shared_module(
  'ckpt-cuda',
  'fences.cpp',
  gpu_sources,
  translated_kernels,
  c_args: toolkit_args,
  cpp_args: kernel_args,
  dependencies: [cublaslt_dep, math_dep, threads_dep, cc.find_library('dl')],
  gnu_symbol_visibility: 'hidden',
  include_directories: gpu_include,
  link_args: plugin_link_args,
  link_depends: nccl,
  link_with: standin,
  name_prefix: '',
  override_options: cpp_options,
)

executable(
  'planted',
  translate.process('planted.cu'),
  cpp_args: kernel_args,
  dependencies: cublaslt_dep,
  link_with: standin,
  override_options: cpp_options,
)

# Like the op table, this runs on whichever plug-in the trainer finds.
executable(
  'test-kernels',
  'kernels.c',
  'twins.c',
  dependencies: [trainer_dep, check_dep],
  include_directories: '../../libckpt',
)

executable(
  'test-device',
  'device.c',
  dependencies: [trainer_dep, check_dep],
  include_directories: '../../libckpt',
)

executable(
  'test-planner',
  'planner.c',
  '../../gpu/convolution/planner.c',
  c_args: toolkit_args,
  dependencies: [cc.find_library('cudnn', dirs: toolkit_folders), check_dep],
  include_directories: gpu_include,
)
