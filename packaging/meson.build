# What an installation holds besides the programs and libraries, and what a wheel holds.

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
  wheel_documents += ['--document', made, row[1]]
endforeach

if get_option('wheel')
  subdir('wheel')
endif
