- &check
  id: ckpt-check
  name: ckpt check
  description: Refuse checkpoints that are damaged, unsafe to load, or not portable.
  # What is staged for a file under Git LFS is its pointer, which is as it should be.
  entry: ckpt check --strict --ignore lfs-pointer
  language: python
  files: '(?i)(\.(pt|pth|ckpt|safetensors|pth\.tar|pt\.tar)|(model|optimizer)[^/]*\.bin)$'
  require_serial: true
- <<: *check
  id: ckpt-check-installed
  description: The same check, by the ckpt on PATH. It builds nothing.
  language: system
