report_sources = [
  files('command.c', 'curves.c', 'movement.c', 'page.c', 'runs.c', 'series.c'),
  custom_target(
    'report-page',
    # The scripts share one scope, and the last starts the page.
    input: files(
      'page/page.html',
      'page/page.css',
      'page/elements.js',
      'page/data.js',
      'page/verdict.js',
      'page/curves.js',
      'page/heat_map.js',
      'page/bytes.js',
      'page/histograms.js',
      'page/main.js',
    ),
    output: 'page_text.c',
    command: [find_program('embed.py'), '@OUTPUT@', '@INPUT@'],
  ),
]
