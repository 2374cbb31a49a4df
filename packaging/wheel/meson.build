# A wheel takes only what is tagged "wheel". pip puts its bindir in PREFIX/bin, and its datadir in
# PREFIX itself.

outputs = ['libexec', 'share']
folders = [get_option('datadir'), get_option('datadir')]
foreach program : programs
  outputs += program.name()
  folders += get_option('bindir')
endforeach

gathered = custom_target(
  'gathered',
  output: outputs,
  command: [
    find_program('gather.py'),
    ['--out', '@OUTDIR@'],
    ['--patchelf', find_program('patchelf')],
    ['--programs', programs],
    ['--plugins', plugins],
    wheel_documents,
  ],
  depend_files: 'notices.py',
  env: {'PYTHONDONTWRITEBYTECODE': '1'},
  install: true,
  install_dir: folders,
  install_tag: 'wheel',
)
alias_target('for-wheel', gathered)
