executable('api', 'api.c', dependencies: libckpt_dep)
executable('floor', 'floor.c', dependencies: [isal_dep, threads_dep])
if with_trainer
  executable('peak', 'peak.c', dependencies: openmp_dep)
endif
