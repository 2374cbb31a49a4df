# The programs again, from the same objects, with inject.c between them and the system.
wraps = []
foreach name : '''
  aligned_alloc calloc malloc realloc strdup
  ckpt_arena_alloc ckpt_arena_alloc_aside ckpt_arena_copy ckpt_arena_grow
  pthread_create pread64 pwrite64 fallocate64 ftruncate64 fsync fdatasync fstat64 stat64 lstat64
  fstatat64 opendir scandir64 rename renameat renameat2 linkat unlink unlinkat open64 openat64
  sched_getaffinity
'''.split()
  wraps += '-Wl,--wrap=' + name
endforeach

injecting = declare_dependency(
  dependencies: [cjson_dep, libckpt_dep],
  include_directories: libckpt_private_include,
  link_args: wraps,
  sources: 'inject.c',
)

executable(
  'ckpt',
  dependencies: injecting,
  objects: ckpt_exe.extract_all_objects(recursive: false),
)
if with_trainer
  executable(
    'ckpt-train',
    dependencies: [injecting, trainer_dep],
    objects: trainer_exe.extract_all_objects(recursive: false),
  )
endif
