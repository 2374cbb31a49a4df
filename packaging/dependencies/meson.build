# Finds the libraries, and names all that are missing in one message.

pkg_config = find_program('pkg-config', 'pkgconf', required: false)
cjson_dep = dependency('libcjson', required: false)
isal_dep = dependency('libisal', required: false)
# Debian 12 has it under the older name.
msgpack_dep = dependency('msgpack-c', 'msgpack', method: 'pkg-config', required: false)
nettle_dep = dependency('nettle', required: false)
utf8proc_dep = dependency('libutf8proc', required: false)
zlib_dep = dependency('zlib', required: false)
math_dep = cc.find_library('m')
threads_dep = dependency('threads')
check_dep = dependency('check', required: get_option('tests'))

# Each row: what was sought, its name, and Debian's package.
for_commands = [
  [pkg_config, 'pkg-config', 'pkg-config'],
  [cjson_dep, 'cJSON', 'libcjson-dev'],
  [isal_dep, 'ISA-L', 'libisal-dev'],
  [msgpack_dep, 'msgpack-c', 'libmsgpack-dev'],
  [nettle_dep, 'Nettle', 'nettle-dev'],
  [utf8proc_dep, 'utf8proc', 'libutf8proc-dev'],
  [zlib_dep, 'zlib', 'zlib1g-dev'],
]

for_trainer = []
with_trainer = get_option('trainer') != 'false'
if with_trainer
  jpeg_dep = dependency('libjpeg', required: false)
  png_dep = dependency('libpng', required: false)
  onednn_dep = cc.find_library('dnnl', has_headers: ['dnnl.h'], required: false)
  openmp_dep = dependency('openmp', required: false)
  for_trainer = [
    [onednn_dep, 'oneDNN', 'libdnnl-dev'],
    [jpeg_dep, 'libjpeg', 'libjpeg-dev'],
    [png_dep, 'libpng', 'libpng-dev'],
    # GCC brings its own.
    [openmp_dep, 'OpenMP', 'libomp-dev'],
  ]
endif

advice = {}
foreach part, rows : {
  'commands': for_commands,
  'all': for_commands + for_trainer,
  'trainer': for_trainer,
}
  names = []
  debian = []
  foreach row : rows
    if not row[0].found()
      names += row[1]
      debian += row[2]
    endif
  endforeach
  if names != []
    advice += {
      part: '\n'.join(
        'the development files of @0@ were not found.'.format(', '.join(names)),
        '  On Debian or Ubuntu: sudo apt-get install ' + ' '.join(debian),
        '  Elsewhere, install the same libraries, and put their folder in PKG_CONFIG_PATH if need be.',
      ),
    }
  endif
endforeach

if 'commands' in advice or ('trainer' in advice and get_option('trainer') == 'true')
  otherwise = '\n  The trainer needs some of these; -Dtrainer=false leaves it out.'
  error(advice['all'] + ('trainer' in advice ? otherwise : ''))
elif 'trainer' in advice
  message('The trainer is left out, because ' + advice['trainer'])
  with_trainer = false
endif
