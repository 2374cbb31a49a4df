# What an installation holds besides the programs and libraries, and what a wheel holds.

programs = [ckpt_exe]
libraries = [libckpt.get_shared_lib(), libckpt.get_static_lib()]
plugins = []
if with_trainer
  programs += trainer_exe
  libraries += libckpt_train
  plugins = [get_variable('mpi_plugin', []), get_variable('gpu_plugin', [])]
endif

# The programs know no path of the build, so links put each part where it is sought.
if with_trainer
  root = meson.project_build_root()
  run_command('ln', '-sf', '../trainer/ckpt-train', root / 'tools/ckpt-train', check: true)
  run_command('ln', '-sf', '../gpu/ckpt-cuda.so', root / 'trainer/ckpt-cuda.so', check: true)
endif

if not meson.can_run_host_binaries()
  message('The man page and completions are left out; `ckpt --generate` prints them.')
  subdir_done()
endif

# Each row: the file, and its folder under share/.
documents = {
  'man': ['ckpt.1', 'man/man1'],
  'bash': ['ckpt', 'bash-completion/completions'],
  'zsh': ['_ckpt', 'zsh/site-functions'],
}
made_documents = []
wheel_documents = []
foreach kind, row : documents
  made = custom_target(
    kind,
    output: row[0],
    command: [ckpt_exe, '--generate', kind],
    capture: true,
    install: true,
    install_dir: kind == 'man' ? get_option('mandir') / 'man1' : get_option('datadir') / row[1],
    install_tag: kind == 'man' ? 'man' : 'runtime',
  )
  made_documents += made
  wheel_documents += ['--document', made, row[1]]
endforeach

alias_target('for-install', programs, libraries, plugins, made_documents)

if get_option('wheel')
  subdir('wheel')
endif
