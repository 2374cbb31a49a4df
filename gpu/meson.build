# The CUDA plug-in. Its sources are listed even without the Toolkit, since the tests also build them
# for the host.

gpu_sources = [backend_build] + files(
  'convolution/convolution.c',
  'convolution/planner.c',
  'device.c',
  'families.c',
  'graph.c',
  'nccl.c',
  'products/products.c',
  'transfers.c',
)
gpu_kernel_sources = files(
  'attention/attention.cu',
  'attention/fused.cu',
  'attention/unfused.cu',
  'convolution/around.cu',
  'convolution/plain.cu',
  'deliver.cu',
  'judge.cu',
  'kernels/embedding.cu',
  'kernels/generators.cu',
  'kernels/image_norm.cu',
  'kernels/max_pool.cu',
  'kernels/pixel_shuffle.cu',
  'kernels/pointwise.cu',
  'kernels/reductions.cu',
  'kernels/resample.cu',
  'kernels/row_norm.cu',
  'kernels/softmax.cu',
  'kernels/update.cu',
  'products/plain_products.cu',
)
gpu_include = include_directories('.', '../trainer')

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
if not nvcc.found()
  subdir_done()
endif

fs = import('fs')
toolkit = fs.parent(fs.parent(nvcc.full_path()))
toolkit_args = []
toolkit_folders = []
# A distribution's own packages put the Toolkit where the compiler already looks.
if toolkit != '/usr'
  toolkit_args = ['-isystem', toolkit / 'include']
  toolkit_folders = [toolkit / 'lib64', toolkit / 'lib']
endif
toolkit_deps = [declare_dependency(compile_args: toolkit_args)]
foreach name, header : {
  'cudart_static': 'cuda_runtime_api.h',
  'cublasLt': 'cublasLt.h',
  'cudnn': 'cudnn.h',
}
  found = cc.find_library(
    name,
    dirs: toolkit_folders,
    has_headers: header,
    header_args: toolkit_args,
    required: get_option('cuda'),
  )
  if not found.found()
    subdir_done()
  endif
  toolkit_deps += found
endforeach

# NCCL itself is loaded only by a run of several ranks.
if not cc.has_header('nccl.h', args: toolkit_args, required: get_option('cuda'))
  subdir_done()
endif

nvcc_args = [
  '-std=c++17',
  '-O3',
  # Machine code for both comes from one pass of the front end, and later GPUs compile the PTX.
  '-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]',
  '-Xfatbin=-compress-all',
  # As on the CPU, a multiply and an add are fused only where the source asks for it.
  '-fmad=false',
  '-Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics',
  '-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers',
  '-I' + meson.current_source_dir(),
  '-I' + meson.project_source_root() / 'trainer',
]
if get_option('werror')
  nvcc_args += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif
compile_kernels = generator(
  nvcc,
  arguments: nvcc_args + ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  depfile: '@BASENAME@.d',
  output: '@BASENAME@.o',
)

kernel_objects = []
foreach source : gpu_kernel_sources
  kernel_objects += compile_kernels.process(source)
endforeach

gpu_plugin = shared_module(
  'ckpt-cuda',
  gpu_sources,
  kernel_objects,
  dependencies: [toolkit_deps, math_dep, threads_dep, cc.find_library('dl'), cc.find_library('rt')],
  gnu_symbol_visibility: 'hidden',
  include_directories: gpu_include,
  link_args: ['-Wl,--no-undefined', '-Wl,--exclude-libs=ALL'],
  name_prefix: '',
  install: true,
  install_dir: get_option('libdir') / 'ckpt',
  install_rpath: ':'.join(toolkit_folders),
  # A shorter one would be padded with Xs, which the loader takes for a path in the working folder.
  build_rpath: ':'.join(toolkit_folders),
)
